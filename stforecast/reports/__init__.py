"""Pages and pictures. Only `charts` imports Altair; `evidence`, `files`, `leaderboard` and `wording` do without it."""
