"""The recipes' networks and generators, against arithmetic and independent formulas."""

import math
from itertools import permutations

import numpy as np
import pytest
import torch
from literal import random_graph as random_edges
from literal import randomised

from stforecast.errors import InputError
from stforecast.nn import ChebGraph, FlatGCRN1
from stforecast.papers import moving_mnist, ptb, sst
from stforecast.papers.corpora.digits import moving_digits
from stforecast.papers.corpora.graph_sets import hide_pattern, matched_nodes, random_graph
from stforecast.papers.corpora.text import cosine_graph, word_vectors
from stforecast.papers.corpora.trees import parse_brackets, parse_dependencies
from stforecast.papers.lab import shuffled
from stforecast.papers.sentences import Vocabulary

TREE = parse_brackets("(3 (2 It) (4 (1 never) (0 Bores)))")


def count(network):
    return sum(weight.numel() for weight in network.parameters())


@pytest.mark.parametrize(("terms", "published"), [(3, 1_629_712), (5, 2_711_056), (7, 3_792_400), (9, 4_873_744)])
def test_model_2_has_the_published_parameter_count_at_full_size(terms, published):
    assert count(moving_mnist.GraphPredictor(moving_mnist.RECIPE.setup(True, {}), terms)) == published


def test_conv_lstm_has_the_parameter_count_of_25_terms_at_full_size():
    assert count(moving_mnist.conv_predictor(moving_mnist.RECIPE.setup(True, {}))) == 540_672 * 25 + 7_696


@pytest.mark.parametrize("name", ["gcrn_3", "conv_lstm", "fc_lstm"])
def test_a_frame_forecast_depends_on_every_seen_frame_and_on_no_other(name):
    _, build = moving_mnist.models(moving_mnist.RECIPE.setup(False, {"frame_size": 8, "hidden": 4, "fc_hidden": 4}))[
        name
    ]
    frames = torch.rand(1, 20, 8, 8, requires_grad=True)
    (influence,) = torch.autograd.grad(build()([frames]).sum(), frames)
    assert influence[0].flatten(1).any(dim=1).tolist() == [True] * 10 + [False] * 10


def test_frames_are_scored_by_the_sum_over_the_future_pixels():
    predictor = moving_mnist.flat_predictor(moving_mnist.RECIPE.setup(False, {"frame_size": 8, "fc_hidden": 2}))
    torch.nn.init.zeros_(predictor.read_out.weight), torch.nn.init.zeros_(predictor.read_out.bias)
    assert predictor.step([torch.rand(3, 20, 8, 8)]).loss.item() == pytest.approx(10 * 8 * 8 * math.log(2))


@pytest.mark.parametrize("rotating", [False, True])
def test_digits_keep_their_ink_and_speed_and_turn_only_where_asked(rotating, monkeypatch):
    monkeypatch.setattr("stforecast.papers.corpora.digits._DIGITS", 1)
    bar = torch.zeros(1, 1, 28, 28)
    bar[..., 4:24, 12:16] = 1
    frames = moving_digits(bar, 8, 64, rotating, np.random.default_rng(0))
    assert frames.sum(dim=(2, 3)).numpy() == pytest.approx(80, rel=0.03)
    centres = torch.stack([frames.sum(axis) @ torch.arange(64.0) / frames.sum((2, 3)) for axis in (2, 3)], dim=-1)
    assert centres.diff(dim=1).norm(dim=-1).median() == pytest.approx(0.1 * (64 - 28), rel=0.02)
    assert (frames.any(dim=2).sum(dim=-1).max() > 5) == rotating  # the bar's width, and one more for blur


def language_model(terms=3, **changes):
    graph = ChebGraph(*random_edges(40, 90), 40)
    return randomised(ptb.LanguageModel(graph, terms, 0, ptb.RECIPE.setup(False, {"hidden": 3, **changes}))).eval()


def test_the_language_model_is_flat_model_1_on_one_hot_words():
    ours, literal, words = language_model(), FlatGCRN1(40, 1, 3, 3).double(), torch.randint(40, (2, 5))
    own, its = ours.lstm.cells[0].gates.linear, literal.flat.cells[0].gates.linear
    its.weight.data, its.bias = torch.cat([own.weight[:, :3] @ ours.table.T, own.weight[:, 3:]], dim=1), own.bias
    literal.convolution.linear.weight.data = ours.theta[None]
    one_hot = torch.eye(40).double()[words][..., None]
    torch.testing.assert_close(ours(words, None)[0], literal(one_hot, ours.graph)[0])


def test_the_state_runs_through_a_text_however_it_is_cut():
    model, text = language_model(), torch.randint(40, (25,))
    whole = sum(model.step(batch).totals["loss"][0] for batch in ptb.windows(text, 2, 12))
    assert sum(model.step(batch).totals["loss"][0] for batch in ptb.windows(text, 2, 5)).item() == pytest.approx(whole)
    words, following, _ = ptb.windows(torch.arange(25), 2, 5)[1]
    assert (words.tolist(), following.equal(words + 1)) == ([[5, 6, 7, 8, 9], [17, 18, 19, 20, 21]], True)


def test_the_full_size_has_the_ordinary_softmax():
    softmax, h = language_model(adaptive_softmax=False).softmax, torch.randn(4, 3).double()
    torch.testing.assert_close(softmax.log_prob(h), softmax.head(h).log_softmax(dim=-1))


def test_unigram_perplexity_takes_its_chances_from_the_training_text():
    assert ptb.unigram_perplexity(torch.tensor([0, 0, 0, 1]), torch.tensor([0, 1])) == pytest.approx((3 / 16) ** -0.5)


def test_words_that_share_their_contexts_are_neighbours():
    text = (2 * (np.arange(6000) % 10) + np.random.default_rng(0).integers(2, size=6000)).astype(int)
    vectors = word_vectors(text, 20, 20)  # 2n and 2n + 1 stand in for each other
    graph = cosine_graph(tuple(map(str, range(20))), vectors, 1)
    assert graph.edges.T.tolist() == [[word, word ^ 1] for word in range(20)]
    vectors = np.random.default_rng(0).random((20, 3))
    graph, unit = cosine_graph(graph.nodes, vectors, 4), vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    assert graph.weights == pytest.approx(unit[graph.edges].prod(axis=0).sum(axis=1))


@pytest.mark.parametrize("seed", range(5))
def test_pattern_matching_agrees_with_trying_every_placement(seed):
    random = np.random.default_rng(seed)
    graph, pattern = (made._replace(labels=made.labels % 2) for made in (random_graph(n, random) for n in (8, 3)))
    expected = {
        node
        for nodes in map(list, permutations(range(8), 3))
        if (graph.labels[nodes] == pattern.labels).all()
        and (graph.adjacency[nodes][:, nodes] >= pattern.adjacency).all()
        for node in nodes
    }
    assert set(np.flatnonzero(matched_nodes(graph, pattern))) == expected
    _, edges, classes = hide_pattern(pattern, 4, 8, random)
    assert (classes.view(4, 8).sum(dim=1) >= 3).all() and (edges[0] // 8).equal(edges[1] // 8)


def test_brackets_become_trees_that_stand_side_by_side():
    assert TREE == (["", "it", "", "never", "bores"], [-1, 0, 0, 2, 2], [3, 2, 4, 1, 0])
    words, forest, roots = Vocabulary([TREE], sst.RECIPE.default, 1).batch([TREE, TREE])
    assert (words.tolist(), roots.tolist(), forest.level_sizes) == ([0, 2, 0, 3, 1] * 2, [0, 5], [6, 2, 2])


def test_sentiment_learns_from_labelled_phrases_and_is_scored_on_sentences():
    vocabulary = Vocabulary([TREE], sst.RECIPE.default, 1)
    task = sst.Sentiment(vocabulary.embedding(), 2, sst.RECIPE.default)
    batch = (*vocabulary.batch([TREE]), torch.tensor(sst.BINARY)[TREE.labels])
    assert [int(task.train(mode).step(batch).totals["accuracy"][1]) for mode in (True, False)] == [4, 1]


def with_glove(folder, text):
    (folder / "glove.txt").write_text(text, encoding="utf-8")
    return Vocabulary([TREE], sst.RECIPE.setup(False, {"glove": folder / "glove.txt"}), 0)


def test_glove_vectors_go_to_their_words(tmp_path):
    vocabulary = with_glove(tmp_path, "never 1 2\nother 3 4\nit 5 -6e0\nit @home 7 8\n")
    assert vocabulary.embedding().weight.tolist() == [[0, 0], [0, 0], [5, -6], [1, 2]]  # no word, bores, it, never


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("never 1 2\nit 5\n", "line 2: expected 2 numbers"),
        ("never 1 nan\n", "line 1: expected 2 numbers"),
        ("it is no table\n", "line 1: expected 3 numbers"),
        ("it\nnever\n", "none of the words"),
        ("400000 2\nit 5 6\n", "none of the words"),
        ("", "none of the words"),
    ],
)
def test_a_bad_glove_file_is_explained(text, expected, tmp_path):
    with pytest.raises(InputError, match=expected):
        with_glove(tmp_path, text)


def test_the_parser_gives_each_text_one_tree():
    pytest.importorskip("en_core_web_sm", reason="spaCy's English parser is not installed")
    simple, double = parse_dependencies(["A  man is running", "It rains. Dogs bark."])
    assert simple[:2] == (["a", "man", "is", "running"], [1, 3, 3, -1])
    assert double.parents.count(-1) == 1


def test_an_epoch_has_every_item_once():
    pick = shuffled(10, 4, seed=0)
    first, second = (np.concatenate([pick(step) for step in steps]).tolist() for steps in ((0, 1, 2), (3, 4, 5)))
    assert sorted(first) == sorted(second) == list(range(10)) and first != second
