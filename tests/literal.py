"""Slow, dense transcriptions that the layers are held against."""

import numpy as np
import pytest
import torch

DENSE_AND_SPARSE = pytest.mark.parametrize(("nodes", "edges"), [(7, 15), (60, 70)], ids=["dense", "sparse"])


def random_graph(nodes, edges):
    """Directed, with loops, repeats and isolated nodes."""
    torch.manual_seed(nodes)
    return torch.randint(nodes, (2, edges)), torch.rand(edges, dtype=torch.float64) + 0.1


def chain(nodes):
    return torch.stack([torch.arange(nodes - 1), torch.arange(1, nodes)])


def random_input(*shape):
    return torch.randn(*shape, dtype=torch.float64, requires_grad=True)


def randomised(layer):
    """In float64, and with no weight left at zero."""
    for parameter in layer.double().parameters():
        torch.nn.init.normal_(parameter, std=0.4)
    return layer


def assert_same_function(ours, literal, *leaves, atol=1e-9):
    """Compare the outputs, and their gradients with respect to the given tensors and modules."""
    tensors = [part for leaf in leaves for part in ([leaf] if torch.is_tensor(leaf) else leaf.parameters())]
    probe = torch.randn_like(ours)
    gradients = [
        torch.autograd.grad((outputs * probe).sum(), tensors, retain_graph=True) for outputs in (ours, literal)
    ]
    torch.testing.assert_close((ours, gradients[0]), (literal, gradients[1]), atol=atol, rtol=0)


def adjacency(index, weights, nodes):
    matrix = torch.zeros(nodes, nodes, dtype=torch.float64)
    for source, target, weight in zip(*index.tolist(), weights.tolist(), strict=True):
        if source != target:
            matrix[source, target] = matrix[target, source] = max(matrix[source, target].item(), weight)
    return matrix


def normalised(matrix):
    inverse_root = torch.diag(matrix.sum(dim=1).rsqrt().nan_to_num(posinf=0))
    return inverse_root @ matrix @ inverse_root


def laplacian(index, weights, nodes):
    return torch.eye(nodes) - normalised(adjacency(index, weights, nodes))


def chebyshev_matrices(index, weights, nodes, terms):
    """T_k(L̃) = U cos(k arccos Λ̃) Uᵀ, which shares nothing with the recursion."""
    eigenvalues, vectors = np.linalg.eigh(laplacian(index, weights, nodes).numpy())
    angles = np.arccos(np.clip(2 * eigenvalues / eigenvalues[-1] - 1, -1, 1))
    return [torch.tensor(vectors * np.cos(k * angles) @ vectors.T) for k in range(terms)]


def filtered(matrices, signal, weight):
    """Σ_k M_k x Θ_k for x [..., node, channel], with the Θ_k side by side in `weight`."""
    thetas = weight.chunk(len(matrices), dim=1)
    return sum(matrix @ signal @ theta.T for matrix, theta in zip(matrices, thetas, strict=True))
