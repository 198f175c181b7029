"""Layers that know only tensors, for use in any torch network."""

from stforecast.nn.chebyshev import ChebConv, ChebGraph
from stforecast.nn.gcrn import GCRN

__all__ = ["GCRN", "ChebConv", "ChebGraph"]
