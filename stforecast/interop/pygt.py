"""The only place that imports PyG Temporal."""

import sys
import warnings
from functools import cache
from importlib.util import find_spec
from types import ModuleType

from stforecast.errors import InputError, python_command

_INSTALL = ("pip install torch-geometric", "pip install --no-deps torch-geometric-temporal")


@cache
def import_pygt() -> ModuleType:
    """Import `torch_geometric_temporal`, which fails on its own where torch-sparse is not built."""
    if not find_spec("torch_geometric") or not find_spec("torch_geometric_temporal"):
        raise InputError(f"This needs PyG Temporal. Install it with: {' && '.join(map(python_command, _INSTALL))}")
    with warnings.catch_warnings(action="ignore"):  # deprecations inside the two libraries
        import torch_geometric.typing

        # It wants one name from torch-sparse, for an annotation. PyG's stand-in for that name will do.
        needs_stub = find_spec("torch_sparse") is None
        if needs_stub:
            sys.modules["torch_sparse"] = ModuleType("torch_sparse")
            vars(sys.modules["torch_sparse"])["SparseTensor"] = torch_geometric.typing.SparseTensor
        try:
            import torch_geometric_temporal
        finally:
            if needs_stub:
                del sys.modules["torch_sparse"]
    return torch_geometric_temporal
