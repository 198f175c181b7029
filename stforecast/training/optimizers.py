"""The optimiser that each name stands for."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from stforecast.config.settings import TrainSettings
from stforecast.models.layers import OutputLayer, StackedLinear

_MOMENTUM = 0.95
_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
_ITERATIONS = 5
_SHORTEST_SIDE_APART = 511  # shorter matrices share a stack, however much they are padded
_ADAM_STEP_SIZE = 0.2  # its usual root mean square, which lets both share a learning rate (Liu et al., 2025)


def build_optimizer(network: nn.Module, settings: TrainSettings, bf16: bool) -> torch.optim.Optimizer:
    rate, decay = settings.learning_rate, settings.weight_decay
    if settings.optimizer == "rmsprop":
        return torch.optim.RMSprop(network.parameters(), rate, alpha=0.9, weight_decay=decay)
    if settings.optimizer == "muon":
        return MuonAdamW(network, rate, decay, bf16)
    return torch.optim.AdamW(network.parameters(), rate, weight_decay=decay, fused=True)


class MuonAdamW(torch.optim.AdamW):
    """Muon (Jordan et al., 2024) for the hidden layers' matrices, and AdamW for the rest.

    torch's own Muon takes one matrix at a time, and always in bf16, which is slow on a CPU without it.
    """

    def __init__(self, network: nn.Module, rate: float, decay: float, bf16: bool = False) -> None:
        matrices = {
            layer.weight: None
            for layer in network.modules()
            if isinstance(layer, nn.Linear | StackedLinear) and not isinstance(layer, OutputLayer)
            if isinstance(layer.weight, nn.Parameter) and layer.weight.numel()
        }
        others = [weight for weight in network.parameters() if weight not in matrices]
        super().__init__([{"params": others}, {"params": list(matrices)}], rate, weight_decay=decay, fused=True)
        by_size = defaultdict(list)
        for weight in matrices:
            short, long = sorted(weight.shape[-2:])
            by_size[math.ceil(math.log2(short) / 2), max(long, _SHORTEST_SIDE_APART).bit_length()].append(weight)
        self._stacks = [_Stack(weights, torch.bfloat16 if bf16 else torch.float32) for weights in by_size.values()]

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        group = self.param_groups[1]
        places = {weight: place for stack in self._stacks for weight, place in stack.places.items()}
        if weights := [weight for weight in places if weight.grad is not None]:
            with torch.no_grad():
                updates = [places[weight] for weight in weights]
                torch._foreach_copy_(updates, self._directions(weights))
                for stack in self._stacks:
                    stack.orthogonalise()
                torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
                torch._foreach_add_(weights, updates, alpha=-group["lr"])
        super().step()
        return loss

    def _directions(self, weights: list[Tensor]) -> list[Tensor]:
        """Nesterov's momentum. The gradients are taken away, so that AdamW passes the weights by."""
        gradients = [weight.grad for weight in weights if weight.grad is not None]
        for weight in weights:
            weight.grad = None
            if not self.state[weight]:  # AdamW expects a step in every state that it loads
                self.state[weight] = {"step": torch.zeros(()), "momentum": torch.zeros_like(weight)}
        momenta = [self.state[weight]["momentum"] for weight in weights]
        torch._foreach_lerp_(momenta, gradients, 1 - _MOMENTUM)
        torch._foreach_lerp_(gradients, momenta, _MOMENTUM)
        return gradients


class _Stack:
    """Matrices of about one size, padded with zeros, which orthogonalising leaves in place. None is tall."""

    def __init__(self, weights: Sequence[Tensor], dtype: torch.dtype) -> None:
        counts, sides = [weight.shape[:-2].numel() for weight in weights], [sorted(w.shape[-2:]) for w in weights]
        self._matrices = weights[0].new_zeros(sum(counts), *map(max, zip(*sides, strict=True)))
        self._sizes, self._dtype = weights[0].new_zeros(sum(counts), 1, 1), dtype
        self.places: dict[Tensor, Tensor] = {}  # each weight's part of the stack, in its own shape
        parts = zip(weights, sides, self._matrices.split(counts), self._sizes.split(counts), strict=True)
        for weight, (short, long), matrices, sizes in parts:
            place = matrices[:, :short, :long] if weight.dim() == 3 else matrices[0, :short, :long]
            self.places[weight] = place if place.shape == weight.shape else place.mT
            sizes.fill_(_ADAM_STEP_SIZE * long**0.5)

    def orthogonalise(self) -> None:
        """Turn each U S Vᵀ into roughly U Vᵀ, with the root mean square of an AdamW step."""
        (a, b, c), x = _NEWTON_SCHULZ, self._matrices
        x = x.div_(x.norm(dim=(1, 2), keepdim=True) + 1e-12).to(self._dtype)
        for _ in range(_ITERATIONS):
            gram = torch.bmm(x, x.mT)
            x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
        torch.mul(x, self._sizes, out=self._matrices)
