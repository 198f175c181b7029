"""Forecasting networks: one input embedding, a backbone, and one head."""
