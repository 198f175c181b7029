"""The Python API: train, load, predict and backtest."""
