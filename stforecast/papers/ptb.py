"""A language model on a graph of words (Seo, Defferrard, Vandergheynst and Bresson, 2016)."""

import math
from functools import partial

import torch
from pydantic import Field
from torch import Tensor, nn

from stforecast.nn import FCLSTM, ChebGraph
from stforecast.nn.cells import State
from stforecast.papers.corpora.text import Text, cosine_graph, read_ptb, word_vectors
from stforecast.papers.lab import Batch, Batches, Lab, averaged
from stforecast.papers.recipe import Recipe, Result, Setup
from stforecast.training.task import Step, Task

_VECTOR_SIZE = 200
_NEIGHBOURS = 4
_CLUSTER_SHARES = (0.03, 0.1, 0.25, 0.5)  # of the vocabulary, where the adaptive softmax's clusters start
_SCORING_STREAMS, _SCORING_UNROLL = 20, 100


class TextSetup(Setup):
    batch_size: int = Field(ge=1, le=1000)
    unroll: int = Field(default=20, ge=1)
    hidden: int = Field(default=200, ge=1)
    cheb_terms: int = Field(default=3, ge=1)
    dropout: float = Field(default=0.25, ge=0, lt=1)  # for the two models that have it
    adaptive_softmax: bool


class LanguageModel(Task):
    """Model 1 in its flat form, on a one-hot signal over the word graph. With one term it is the plain LSTM.

    The LSTM's input matrix is factorised through a table of word vectors. The filter is symmetric, so filtering the
    one-hot signal equals looking the word up in the filtered table, which costs far less.
    """

    def __init__(self, graph: ChebGraph, terms: int, dropout: float, setup: TextSetup) -> None:
        super().__init__()
        words, self.graph, self.dropout = graph.num_nodes, graph, nn.Dropout(dropout)
        self.table = nn.Parameter(0.1 * torch.randn(words, setup.hidden))
        self.theta = nn.Parameter(torch.eye(terms)[0]) if terms > 1 else None  # it starts as the LSTM
        self.lstm = FCLSTM(1, setup.hidden, setup.hidden)
        # A last cluster of one word is the ordinary softmax.
        starts = {math.ceil(share * words) for share in _CLUSTER_SHARES} if setup.adaptive_softmax else {words - 1}
        self.softmax = nn.AdaptiveLogSoftmaxWithLoss(setup.hidden, words, sorted(starts), div_value=1, head_bias=True)
        self._states: dict[bool, State] = {}  # training's stream goes on after a validation

    def forward(self, words: Tensor, state: State | None) -> tuple[Tensor, State]:
        """[batch, time] → [batch, time, hidden]."""
        if self.theta is None:
            x = nn.functional.embedding(words, self.table)
        else:
            terms = self.graph.chebyshev(self.table, len(self.theta))
            x = torch.stack([nn.functional.embedding(words, term) for term in terms], dim=-1).mul(self.theta).sum(-1)
        return self.lstm(self.dropout(x)[:, :, None], state)

    def step(self, batch: Batch) -> Step:
        words, following, is_first = batch
        h, state = self(words, None if is_first else self._states[self.training])
        self._states[self.training] = tuple(part.detach() for part in state)
        log_probabilities = self.softmax(self.dropout(h).flatten(0, 1), following.flatten()).output
        return averaged(-log_probabilities.float().mean(), following.numel())


def windows(stream: Tensor, streams: int, unroll: int) -> list[Batch]:
    """Cut a text into parallel streams, and those into windows that follow one another."""
    length = (len(stream) - 1) // streams
    words, following = (stream[start:][: streams * length].view(streams, -1).split(unroll, dim=1) for start in (0, 1))
    return [(*pair, torch.tensor(at == 0)) for at, pair in enumerate(zip(words, following, strict=True))]


def unigram_perplexity(train: Tensor, test: Tensor) -> float:
    return math.exp(-(train.bincount() / len(train))[test].double().log().mean())


def _run(text: Text, setup: TextSetup, lab: Lab) -> list[Result]:
    near = cosine_graph(text.words, word_vectors(text.train.numpy(), len(text.words), _VECTOR_SIZE), _NEIGHBOURS)
    graph = ChebGraph(torch.from_numpy(near.edges), torch.from_numpy(near.weights).float(), len(text.words))
    train = windows(text.train, setup.batch_size, setup.unroll)
    validation, test = (windows(stream, _SCORING_STREAMS, _SCORING_UNROLL) for stream in (text.validation, text.test))
    batches = Batches(lambda step: train[step % len(train)], validation)

    def figure(label: str, name: str, terms: int, dropout: float, published: str = "") -> Result:
        task = lab.train(name, partial(LanguageModel, graph, terms, dropout, setup), batches)
        return Result(label, f"{name}_perplexity", [math.exp(lab.score(task, test, "loss"))], published)

    return [
        figure("Model 1, dropout", "gcrn_dropout", setup.cheb_terms, setup.dropout, "98.67"),
        figure("LSTM, dropout", "lstm_dropout", 1, setup.dropout, "112.98"),
        figure("Model 1", "gcrn", setup.cheb_terms, 0),
        figure("LSTM", "lstm", 1, 0),
        Result("Unigram", "unigram_perplexity", [unigram_perplexity(text.train, text.test)]),
    ]


RECIPE = Recipe(
    about="GCRN Model 1 and the LSTM predict the Penn Treebank's next word (Seo et al. 2016)",
    measure="Test perplexity",
    load=lambda _: read_ptb(),
    run=_run,
    # An epoch is 454 steps here, and 2,324 at the full size.
    default=TextSetup(
        steps=1362, learning_rate=8e-3, precision="auto", batch_size=128, unroll=16, adaptive_softmax=True
    ),
    full={"steps": 13 * 2324, "learning_rate": 2e-3, "batch_size": 20, "unroll": 20, "adaptive_softmax": False},
    differences="The graph's word vectors come from a factorisation of the training text's co-occurrences, not from "
    "word2vec. The LSTM has one layer, with its input matrix factorised. It is trained with Adam, and gradients are "
    "clipped at a norm of 1.",
)
