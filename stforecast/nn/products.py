"""Dense matrix products by the faster of torch's two CPU libraries. These functions record no gradient."""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

_FEWEST_MULTIPLICATIONS = 2_000_000  # to repay the cost of a call to oneDNN
_LARGEST_WEIGHT_BY_THREAD = 1 << 19  # beyond this, a gradient for each thread would take too much memory


def multiplier(matrix: Tensor, like: Tensor) -> Callable[[Tensor], Tensor]:
    """x → x `matrix`, for many x [row, in] of about the size of `like`."""
    matrix = matrix.contiguous()  # both libraries are fastest with [in, out]
    if suits_onednn(like, matrix.shape[1]):
        weight = matrix.T
        return lambda x: _onednn_linear(x, weight)
    return lambda x: torch.mm(x, matrix)


def gradient_totals(x: Tensor, outputs: int) -> Tensor:
    """Zeros [share, in, out] for the gradient of a weight that multiplies x. Each thread adds to its own share."""
    shares = torch.get_num_threads() if x.is_cpu and x.shape[-1] * outputs <= _LARGEST_WEIGHT_BY_THREAD else 1
    return x.new_zeros(shares, x.shape[-1], outputs, dtype=torch.float32)


def gradient_adder(total: Tensor, gradient: Tensor, x: Tensor) -> Callable[[], object]:
    """A function that adds xᵀ gradient to `total` [share, in, out], for what x [row, in] then holds.

    The rows must divide evenly into the shares.
    """
    if add := _compiled_adder(total, gradient, x):
        return add
    transposed, gradient = x.unflatten(0, (len(total), -1)).mT, gradient.unflatten(0, (len(total), -1))
    if x.dtype == total.dtype:
        return lambda: total.baddbmm_(transposed, gradient)
    return lambda: total.add_(torch.bmm(transposed, gradient).to(total.dtype))


def is_eager() -> bool:
    """False under tracing, compiling, torch.func and modes such as fake tensors, which need the plain operations."""
    if torch.jit.is_tracing() or torch.compiler.is_compiling():
        return False
    return not (torch._C._are_functorch_transforms_active() or torch._C._len_torch_dispatch_stack())


def refuse_second_derivatives(mend: str) -> None:
    """Raise if a backward pass is being differentiated. Under `once_differentiable` the result may silently be zero."""
    if torch.is_grad_enabled():
        raise RuntimeError(f"this layer has no second derivatives: {mend}")


def suits_onednn(x: Tensor, outputs: int) -> bool:
    is_large = x.numel() * outputs >= _FEWEST_MULTIPLICATIONS and bool(torch.backends.mkldnn.enabled)
    return is_large and x.dtype == torch.float32 and x.is_cpu and _is_mkl_slow()


def _compiled_adder(total: Tensor, gradient: Tensor, x: Tensor) -> Callable[[], None] | None:
    """Our own kernel, where MKL is slow. oneDNN would first transpose x, or run it as a convolution."""
    if not (suits_onednn(x, gradient.shape[-1]) and len(total) == torch.get_num_threads()):
        return None
    from stforecast.nn.fused.launch import openmp
    from stforecast.nn.fused.outer import outer_products

    return outer_products(total, gradient, x) if openmp() else None


def _onednn_linear(x: Tensor, weight: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(x, weight, None, "none", [], "")


@cache
def _is_mkl_slow() -> bool:
    """Whether this is an AMD processor with AVX-512, which MKL, torch's library for float32, leaves unused."""
    processor = torch.cpu.get_capabilities()
    is_amd = "amd" in str(processor.get("cpu_name", "")).casefold()
    return is_amd and bool(processor.get("avx512_f")) and torch.backends.mkldnn.is_available()
