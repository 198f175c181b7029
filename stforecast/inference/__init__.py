"""The trained product and all that it needs to forecast. No Lightning, no MLflow."""
