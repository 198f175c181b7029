"""Exchange with PyG Temporal: its cells, its weights and its signals. It is imported only when it is needed."""

from stforecast.interop.pygt import import_pygt
from stforecast.interop.signals import from_signal, to_signal
from stforecast.interop.weights import layer_from_pygt

__all__ = ["from_signal", "import_pygt", "layer_from_pygt", "to_signal"]
