"""The graph neural network of Scarselli, Gori, Tsoi, Hagenbuchner and Monfardini (2009)."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from stforecast.nn.products import refuse_second_derivatives

_UNSETTLED = (
    "ScarselliGNN reached max_iterations before its fixed point. Train with its penalty, or give an edge_scale."
)


class ScarselliGNN(nn.Module):
    """States are the fixed point of x_n = Σ_u h_w(l_n, l_(n,u), x_u, l_u), and outputs are g_w(x_n, l_n).

    h_w and g_w each have one hidden tanh layer. Gradients are implicit, so memory does not grow with the iterations.
    """

    def __init__(
        self,
        label_channels: int,
        state_channels: int,
        out_channels: int,
        width: int = 16,
        edge_channels: int = 0,
        tolerance: float = 1e-4,
        max_iterations: int = 50,
        mu: float = 0.9,
        beta: float = 1.0,
    ) -> None:
        super().__init__()
        self.tolerance, self.max_iterations, self.mu, self.beta = tolerance, max_iterations, mu, beta
        # The first layer of h_w is split by argument, so that only the state's share is redone in each iteration.
        self.from_own_label = nn.Linear(label_channels, width)
        self.from_neighbour_label = nn.Linear(label_channels, width, bias=False)
        self.from_edge_label = nn.Linear(edge_channels, width, bias=False) if edge_channels else None
        self.from_state = nn.Linear(state_channels, width, bias=False)
        self.to_state = nn.Linear(width, state_channels, bias=False)
        with torch.no_grad():
            self.from_state.weight /= state_channels  # a contraction from the start, at modest degrees
        wide = max(width, out_channels)
        self.output = nn.Sequential(
            nn.Linear(state_channels + label_channels, wide), nn.Tanh(), nn.Linear(wide, out_channels)
        )

    def forward(
        self, labels: Tensor, edge_index: Tensor, edge_labels: Tensor | None = None, edge_scale: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Labels [node, batch, channels] → outputs [node, batch, out_channels], and the penalty to add to the loss.

        An edge (u, n) makes u a neighbour of n. `edge_labels` is [edge, channels]; `edge_scale` [edge] multiplies h_w.
        """
        if (edge_labels is None) != (self.from_edge_label is None):
            raise ValueError("edge_labels must be given exactly when the network has edge_channels")
        neighbours, owners = edge_index
        with torch.autocast(labels.device.type, enabled=False):  # half precision cannot meet the tolerance
            labels = labels.to(self.to_state.weight.dtype)
            fixed = self.from_own_label(labels).index_select(0, owners)
            fixed = fixed + self.from_neighbour_label(labels).index_select(0, neighbours)
            if self.from_edge_label is not None:
                fixed = fixed + self.from_edge_label(edge_labels)[:, None]
            scale = labels.new_ones(len(owners)) if edge_scale is None else edge_scale.to(labels.dtype)
            scale = scale[:, None, None]

            def activations(x: Tensor) -> Tensor:
                return (fixed + self.from_state(x).index_select(0, neighbours)).tanh()

            def summed(hidden: Tensor) -> Tensor:
                return self.to_state(
                    hidden.new_zeros(len(labels), *hidden.shape[1:]).index_add(0, owners, scale * hidden)
                )

            with torch.no_grad():
                zero = labels.new_zeros(*labels.shape[:2], self.to_state.out_features)
                resting = self._iterate(lambda x: summed(activations(x)), zero)
            hidden = activations(resting.requires_grad_(torch.is_grad_enabled()))
            states = summed(hidden)
            if not torch.is_grad_enabled():
                penalty = states.new_zeros(())
            else:
                penalty = self._penalty(hidden, scale, neighbours, len(labels))
                states = _Backward.apply(states, self._adjoint_solver(states, resting))
        return self.output(torch.cat([states, labels], dim=-1)), penalty

    def _adjoint_solver(self, states: Tensor, resting: Tensor) -> Callable[[Tensor], Tensor]:
        """The function that finds the gradient at the fixed point, by the Almeida–Pineda iteration.

        It repeats z ← z ∂F/∂x + ∂e/∂x, after which autograd takes z ∂F/∂w from the one recorded step.
        """

        def solve(gradient: Tensor) -> Tensor:
            return self._iterate(
                lambda z: torch.autograd.grad(states, resting, z, retain_graph=True)[0] + gradient, gradient
            )

        return solve

    def _iterate(self, step: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        """The fixed point of `step`. Each sample stops when it has converged, so the others cannot affect it."""
        moving = torch.ones(1, x.shape[1], 1, dtype=torch.bool, device=x.device)
        for _ in range(self.max_iterations):
            following = step(x)
            change, size = (part.abs().amax(dim=(0, 2), keepdim=True) for part in (following - x, following))
            x, moving = torch.where(moving, following, x), moving & (change > self.tolerance * size)
            if not moving.any():
                return x
        warnings.warn(_UNSETTLED, RuntimeWarning, stacklevel=2)
        return x

    def _penalty(self, hidden: Tensor, scale: Tensor, neighbours: Tensor, nodes: int) -> Tensor:
        """β · max(0, ‖∂F/∂x‖₁ − μ)², averaged over the batch. The Jacobian has one small block for each edge."""
        paths = self.to_state.weight[:, None, :] * self.from_state.weight.T  # [state out, state in, width]
        blocks = ((scale * (1 - hidden**2)) @ paths.flatten(0, 1).T).unflatten(-1, paths.shape[:2])
        by_edge = blocks.abs().sum(dim=-2)
        norm = by_edge.new_zeros(nodes, *by_edge.shape[1:]).index_add(0, neighbours, by_edge).amax(dim=(0, 2))
        return self.beta * (norm - self.mu).relu().square().mean()


class _Backward(torch.autograd.Function):
    """The identity, with a function of its own for the gradient."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, transform: Callable[[Tensor], Tensor]) -> Tensor:
        ctx.transform = transform
        return x.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        refuse_second_derivatives("its gradient is found by iteration")
        return ctx.transform(gradient), None
