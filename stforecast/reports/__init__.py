"""Reports and figures. No other package imports Matplotlib, and `evidence` and `wording` do without it."""
