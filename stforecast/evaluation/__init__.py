"""Scores of forecasts against readings."""
