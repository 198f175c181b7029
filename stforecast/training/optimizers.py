"""The optimiser that each name stands for."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from stforecast.config.settings import TrainSettings
from stforecast.models.head import OutputLayer

_MOMENTUM = 0.95
_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
_ITERATIONS = 5
_ADAM_STEP_SIZE = 0.2  # its usual root mean square, which lets both share a learning rate (Liu et al., 2025)


def build_optimizer(network: nn.Module, settings: TrainSettings) -> torch.optim.Optimizer:
    rate, decay = settings.learning_rate, settings.weight_decay
    if settings.optimizer == "rmsprop":
        return torch.optim.RMSprop(network.parameters(), rate, alpha=0.9, weight_decay=decay)
    if settings.optimizer == "muon":
        return MuonAdamW(network, rate, decay)
    return torch.optim.AdamW(network.parameters(), rate, weight_decay=decay, fused=True)


class MuonAdamW(torch.optim.AdamW):
    """Muon (Jordan et al., 2024) for the hidden layers' matrices, and AdamW for the rest.

    torch's own Muon always multiplies in bf16, which is slower on a CPU, and far slower on one without bf16.
    """

    def __init__(self, network: nn.Module, rate: float, decay: float) -> None:
        matrices = {
            layer.weight: None
            for layer in network.modules()
            if isinstance(layer, nn.Linear) and isinstance(layer.weight, nn.Parameter) and layer.weight.numel()
            if not isinstance(layer, OutputLayer)
        }
        others = [weight for weight in network.parameters() if weight not in matrices]
        super().__init__([{"params": others}, {"params": list(matrices)}], rate, weight_decay=decay, fused=True)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        group, by_shape = self.param_groups[1], defaultdict(list)
        for weight in group["params"]:
            if weight.grad is not None:
                by_shape[weight.shape].append(weight)
        with torch.no_grad():
            for shape, weights in by_shape.items():
                updates = _orthogonalised(torch.stack([self._direction(weight) for weight in weights]))
                torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
                torch._foreach_add_(weights, updates.unbind(), alpha=-group["lr"] * _ADAM_STEP_SIZE * max(shape) ** 0.5)
        super().step()
        return loss

    def _direction(self, weight: Tensor) -> Tensor:
        """Nesterov's momentum. The gradient is taken away, so that AdamW passes the weight by."""
        gradient, weight.grad = weight.grad, None
        assert gradient is not None
        if not self.state[weight]:  # AdamW expects a step in every state that it loads
            self.state[weight] = {"step": torch.zeros(()), "momentum": torch.zeros_like(weight)}
        return gradient.lerp(self.state[weight]["momentum"].lerp_(gradient, 1 - _MOMENTUM), _MOMENTUM)


def _orthogonalised(matrices: Tensor) -> Tensor:
    """Roughly U Vᵀ, for each U S Vᵀ."""
    is_tall, (a, b, c) = matrices.shape[1] > matrices.shape[2], _NEWTON_SCHULZ
    x = matrices.div_(matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    x = x.mT if is_tall else x
    for _ in range(_ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.mT if is_tall else x
