"""From users' files to a Panel. Nothing here needs torch."""
