"""What `compare` ranks beside the trained models: LightGBM, Chronos, the simple baselines and tables of forecasts."""
