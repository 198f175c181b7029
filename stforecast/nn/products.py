"""Dense matrix products by the faster of torch's two CPU libraries. These functions record no gradient."""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

_FEWEST_MULTIPLICATIONS = 2_000_000  # to repay the cost of a call to oneDNN


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x Wᵀ + b, for x [..., in] and W [out, in]."""
    if suits_onednn(x, len(weight)):
        return _onednn_linear(x, weight, bias)
    return torch.nn.functional.linear(x, weight, bias)


def multiplier(matrix: Tensor, like: Tensor) -> Callable[[Tensor], Tensor]:
    """x → x `matrix`, for many x [row, in] of about the size of `like`."""
    matrix = matrix.contiguous()  # both libraries are fastest with [in, out]
    if suits_onednn(like, matrix.shape[1]):
        weight = matrix.T
        return lambda x: _onednn_linear(x, weight, None)
    return lambda x: torch.mm(x, matrix)


def weight_gradient(gradient: Tensor, x: Tensor) -> Tensor:
    """gradientᵀ x [out, in], summed over all but the last axis."""
    outputs, inputs = gradient.shape[-1], x.shape[-1]
    if not _gradient_suits_onednn(x, outputs):
        return torch.mm(gradient.reshape(-1, outputs).T, x.reshape(-1, inputs))
    # oneDNN offers this only as the gradient of a 1 × 1 convolution, here on images with their channels last.
    # torch hands it over from 16 images, and it is fastest with few.
    rows = x.numel() // inputs
    count = next((count for count in range(16, 128) if not rows % count), len(x))
    images = [part.reshape(count, -1, 1, part.shape[-1]).permute(0, 3, 1, 2) for part in (gradient, x)]
    kernel, geometry = x.new_empty(outputs, inputs, 1, 1), ([1, 1], [0, 0], [1, 1], False, [0, 0], 1)
    return torch.ops.aten.convolution_backward(*images, kernel, None, *geometry, [False, True, False])[1].flatten(1)


def gradient_adder(total: Tensor, gradient: Tensor, x: Tensor) -> Callable[[], object]:
    """A function that adds xᵀ gradient to `total` [share, in, out], for what x [share, row, in] then holds.

    With a share for each thread, none reads another's rows.
    """
    transposed = x.mT
    if _gradient_suits_onednn(x, gradient.shape[-1]):
        return lambda: total[0].add_(weight_gradient(x, gradient))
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


def _gradient_suits_onednn(x: Tensor, outputs: int) -> bool:
    return suits_onednn(x, outputs) and _has_full_width_avx512()


def _onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, "none", [], "")


@cache
def _is_mkl_slow() -> bool:
    """Whether this is an AMD processor with AVX-512, which MKL, torch's library for float32, leaves unused."""
    processor = torch.cpu.get_capabilities()
    is_amd = "amd" in str(processor.get("cpu_name", "")).casefold()
    return is_amd and bool(processor.get("avx512_f")) and torch.backends.mkldnn.is_available()


@cache
def _has_full_width_avx512() -> bool:
    """Whether this is Zen 5 or later, where doing without AVX-512 halves MKL's rate. On Zen 4 it costs a tenth."""
    return any(torch.cpu.get_capabilities().get(name) for name in ("avx512_vp2intersect", "avx_vnni"))
