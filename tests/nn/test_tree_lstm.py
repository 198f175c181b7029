import math

import pytest
import torch
from literal import assert_same_function, random_input, randomised

from stforecast.nn import ChildSumTreeLSTM, Forest, NaryTreeLSTM, Relatedness, TreeClassifier

HIDDEN = 3
PARENTS = [4, 4, -1, 2, 2, 4, 0, -1, 9, -1]  # an uneven tree, a lone node and a pair


def literal_tree(layer, x, node):
    """The paper's equations by recursion, a node at a time."""
    children = [literal_tree(layer, x, child) for child, parent in enumerate(PARENTS) if parent == node]
    i, o, u, w_f = layer.from_input(x[node]).chunk(4, dim=-1)
    if isinstance(layer, ChildSumTreeLSTM):
        h_sum = sum((h for h, _ in children), torch.zeros_like(i))
        shares = [h_sum @ matrix.T for matrix in layer.from_sum.weight.chunk(3)]
        shares += [h @ layer.from_child.weight.T for h, _ in children]
    else:
        blocks = [row.split(HIDDEN, dim=1) for row in layer.from_all.weight.split(HIDDEN)]
        shares = [sum(h @ row[place].T for place, (h, _) in enumerate(children)) for row in blocks]
    c = torch.sigmoid(i + shares[0]) * torch.tanh(u + shares[2])
    for k, (_, c_k) in enumerate(children):
        c = c + torch.sigmoid(w_f + shares[3 + k]) * c_k
    return torch.sigmoid(o + shares[1]) * torch.tanh(c), c


@pytest.mark.parametrize("arity", [None, 3, 4], ids=["child-sum", "3-ary", "4-ary"])
@pytest.mark.parametrize("batch", [(), (2,)])
def test_a_tree_lstm_matches_its_equations(arity, batch):
    layer = randomised(NaryTreeLSTM(2, HIDDEN, arity) if arity else ChildSumTreeLSTM(2, HIDDEN))
    x, forest = random_input(len(PARENTS), *batch, 2), Forest.from_parents(torch.tensor(PARENTS))
    literal = torch.stack([literal_tree(layer, x, node)[0] for node in range(len(PARENTS))])
    assert forest.level_sizes == [6, 2, 1, 1]
    assert_same_function(layer(x, forest), literal, x, layer)


def test_cycles_and_too_many_children_are_refused():
    with pytest.raises(ValueError, match="cycle"):
        Forest.from_parents(torch.tensor([1, 0]))
    with pytest.raises(ValueError, match="3 children"):
        NaryTreeLSTM(2, HIDDEN, 2)(torch.zeros(10, 2), Forest.from_parents(torch.tensor(PARENTS)))


def test_the_classifier_scores_only_labelled_nodes():
    head, h = randomised(TreeClassifier(HIDDEN, 4)), random_input(3, HIDDEN)
    exponentials = (h @ head.linear.weight.T + head.linear.bias).exp()
    p = exponentials / exponentials.sum(dim=1, keepdim=True)
    assert_same_function(head.loss(head(h), torch.tensor([2, -1, 0])), -(p[0, 2].log() + p[2, 0].log()) / 2, h, head)


@pytest.mark.parametrize("y", [1.0, 3.6, 5.0])
def test_relatedness_matches_its_equations(y):
    head, left, right = randomised(Relatedness(HIDDEN, 4)), random_input(1, HIDDEN), random_input(1, HIDDEN)
    w_times, w_plus = head.compare.weight.chunk(2, dim=1)
    h_s = torch.sigmoid((left * right) @ w_times.T + (left - right).abs() @ w_plus.T + head.compare.bias)
    (p_hat,) = head.linear(h_s).softmax(dim=1)
    p = {math.floor(y) + 1: y - math.floor(y), math.floor(y): math.floor(y) - y + 1}
    divergence = sum(share * torch.log(share / p_hat[level - 1]) for level, share in p.items() if share)
    predicted = head(left, right)
    assert_same_function(head.loss(predicted, torch.tensor([y], dtype=torch.float64)), divergence, left, right, head)
    assert_same_function(head.score(predicted)[0], sum(level * p_hat[level - 1] for level in range(1, 6)), left, head)
