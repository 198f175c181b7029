"""The settings, and how they are given. Only light imports belong here, so that a typo is answered at once."""
