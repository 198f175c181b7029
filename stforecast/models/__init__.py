"""Forecasting networks: one input embedding, a backbone, and one head."""

from stforecast.models.spec import BackboneSpec

__all__ = ["BackboneSpec"]
