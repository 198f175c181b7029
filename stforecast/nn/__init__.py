"""Layers that know only tensors, for use in any torch network."""

from stforecast.nn.dcnn import DCNN
from stforecast.nn.filters import ChebConv, GCNConv, PolynomialConv, SpectralConv
from stforecast.nn.gcrn import GCRN, GCRN1, FlatGCRN1
from stforecast.nn.graphs import ChebGraph, DiffusionGraph, GCNGraph
from stforecast.nn.scarselli import ScarselliGNN
from stforecast.nn.tree_heads import Relatedness, TreeClassifier
from stforecast.nn.tree_lstm import ChildSumTreeLSTM, Forest, NaryTreeLSTM
from stforecast.nn.ungraphed import FCLSTM, ConvLSTM

__all__ = [
    "DCNN",
    "FCLSTM",
    "GCRN",
    "GCRN1",
    "ChebConv",
    "ChebGraph",
    "ChildSumTreeLSTM",
    "ConvLSTM",
    "DiffusionGraph",
    "FlatGCRN1",
    "Forest",
    "GCNConv",
    "GCNGraph",
    "NaryTreeLSTM",
    "PolynomialConv",
    "Relatedness",
    "ScarselliGNN",
    "SpectralConv",
    "TreeClassifier",
]
