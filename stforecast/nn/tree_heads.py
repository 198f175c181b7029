"""The Tree-LSTM paper's two heads. Its L2 term is the optimiser's weight decay."""

import torch
from torch import Tensor, nn
from torch.nn.functional import kl_div, nll_loss

UNLABELLED = -1


class TreeClassifier(nn.Module):
    """softmax(W h + b) at each node."""

    def __init__(self, hidden: int, classes: int) -> None:
        super().__init__()
        self.linear = nn.Linear(hidden, classes)

    def forward(self, h: Tensor) -> Tensor:
        """[node, hidden] → log-probabilities [node, class]."""
        return self.linear(h).log_softmax(dim=-1)

    @staticmethod
    def loss(log_probabilities: Tensor, labels: Tensor) -> Tensor:
        """The mean over the nodes whose label is not UNLABELLED."""
        return nll_loss(log_probabilities, labels, ignore_index=UNLABELLED)


class Relatedness(nn.Module):
    """How alike two trees are, on a scale from 1 to `levels`."""

    def __init__(self, hidden: int, width: int, levels: int = 5) -> None:
        super().__init__()
        self.compare = nn.Linear(2 * hidden, width)  # [W× W+]
        self.linear = nn.Linear(width, levels)

    def forward(self, left: Tensor, right: Tensor) -> Tensor:
        """Two roots' h [pair, hidden] → log p̂ [pair, level]."""
        compared = self.compare(torch.cat([left * right, (left - right).abs()], dim=-1)).sigmoid()
        return self.linear(compared).log_softmax(dim=-1)

    @staticmethod
    def score(log_probabilities: Tensor) -> Tensor:
        """ŷ = Σ_i i · p̂_i."""
        return log_probabilities.exp() @ _levels(log_probabilities)

    @staticmethod
    def loss(log_probabilities: Tensor, scores: Tensor) -> Tensor:
        """The mean KL(p ‖ p̂), where p puts y − ⌊y⌋ on ⌊y⌋ + 1 and the rest on ⌊y⌋."""
        target = (1 - (scores[:, None] - _levels(log_probabilities)).abs()).relu()
        return kl_div(log_probabilities, target, reduction="batchmean")


def _levels(like: Tensor) -> Tensor:
    return torch.arange(1, like.shape[-1] + 1).to(like)
