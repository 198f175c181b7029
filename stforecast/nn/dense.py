"""A linear layer for large inputs on the CPU."""

from typing import Any

import torch
from torch import Tensor, nn

from stforecast.nn.products import is_eager, linear, refuse_second_derivatives, suits_onednn, weight_gradient


class Dense(nn.Linear):
    """nn.Linear, with its products done by oneDNN where that is faster than MKL."""

    def forward(self, input: Tensor) -> Tensor:
        if torch.is_autocast_enabled("cpu") or not (suits_onednn(input, self.out_features) and is_eager()):
            return super().forward(input)
        return _Product.apply(input.contiguous(), self.weight, self.bias)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return linear(x, weight, bias).detach()  # autograd forbids changing a view in place

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor, Tensor | None]:
        refuse_second_derivatives("set torch.backends.mkldnn.enabled = False")
        (x, weight), gradient = ctx.saved_tensors, gradient.contiguous()
        return (
            linear(gradient, weight.T.contiguous()) if ctx.needs_input_grad[0] else None,
            weight_gradient(gradient, x),
            gradient.flatten(0, -2).sum(dim=0) if ctx.needs_input_grad[2] else None,
        )
