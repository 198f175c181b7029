"""`stforecast reproduce`, with each recipe run for a few steps on tiny generated data."""

import hashlib
import json
import logging
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tiny_corpora

from stforecast.cli import main
from stforecast.data.named import downloads
from stforecast.papers.catalogue import RECIPES, reproduce
from stforecast.papers.corpora import trees
from stforecast.papers.corpora.citations import read_citations
from stforecast.papers.corpora.graph_sets import read_mutag
from stforecast.tracking.client import connect

TINY = {
    "steps": 3,
    "device": "cpu",
    "precision": "32",
    "repeats": 2,
    "folds": 3,
    "graphs": 4,
    "batch_size": 4,
    "hidden": 4,
    "fc_hidden": 4,
    "word_size": 4,
    "frame_size": 8,
    "validation_sequences": 2,
    "test_sequences": 2,
}
FILES = tiny_corpora.files()
PUBLISHED_FILES = set(downloads.registry())


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """A cache of generated files that the catalogue vouches for, and stand-ins for the two optional packages."""
    for key, content in FILES.items():
        (tmp_path / "cache" / key).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "cache" / key).write_bytes(content)
    checksums = {key: (hashlib.sha256(content).hexdigest(), key) for key, content in FILES.items()}
    monkeypatch.setattr(downloads, "registry", lambda: checksums)
    monkeypatch.setenv("STFORECAST_DATA", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    digits = SimpleNamespace(mnist_data=lambda: (np.random.default_rng(0).integers(256, size=(20, 784)), None))
    monkeypatch.setitem(sys.modules, "mlxtend.data", digits)
    monkeypatch.setitem(sys.modules, "en_core_web_sm", None)
    return tmp_path / "cache"


@pytest.fixture
def parser(monkeypatch):
    parses = lambda sentences: [trees.Tree(sentence.split(), [1, -1, 1, 2]) for sentence in sentences]  # noqa: E731
    monkeypatch.setattr(trees, "parse_dependencies", parses)


@pytest.fixture
def command(monkeypatch, capsys, caplog):
    monkeypatch.setattr(logging.getLogger("stforecast"), "handlers", [])
    caplog.set_level(logging.INFO, "stforecast")  # both are put back afterwards

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["stforecast", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return run


def tiny(name):
    return {key: value for key, value in TINY.items() if key in type(RECIPES[name].default).model_fields}


def tracked(folder):
    client, experiment = connect()
    (run,) = client.search_runs([experiment], f"tags.run_folder = '{folder}'")
    return run


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_prints_saves_and_tracks_the_same_figures(name, command, parser, tmp_path):
    out = tmp_path / "out"
    status, printed, _ = command("reproduce", name, "--out", out, *(f"--set={k}={v}" for k, v in tiny(name).items()))
    assert status == 0
    saved, run = json.loads((out / "figures.json").read_text()), tracked(out)
    means = {f"test/{metric}": np.mean(figure["values"]) for metric, figure in saved["test"].items()}
    assert {key: value for key, value in run.data.metrics.items() if key.startswith("test/")} == pytest.approx(means)
    rows = [re.split(r"\s{2,}", row) for row in printed.split("\n\n")[0].strip().splitlines()[2:]]
    for (_, ours, published), figure in zip(rows, saved["test"].values(), strict=True):
        shown = ours.split()[0]
        assert float(shown) == round(figure["mean"], len(shown.partition(".")[2]))
        assert published == (figure["published"] or "-")
    assert "not the paper's size: steps 3 (--full: " in printed
    assert run.info.status == "FINISHED"
    assert {f"{model}/val/loss" for model in saved["chosen"]} <= run.data.metrics.keys()
    kept = {artifact.path for artifact in connect()[0].list_artifacts(run.info.run_id)}
    assert kept == {"figures.json"} | ({"frames.png"} if name == "gcrn-moving-mnist" else set())


def test_full_and_glove_reach_the_network(command, parser):
    Path("glove.txt").write_text("cat 1 2 3\n")
    flags = ["--full", "--glove", "glove.txt", "--out", "out", "--set", "steps=1", "--set", "device=cpu"]
    assert command("reproduce", "tree-lstm-sick", *flags)[0] == 0
    trainings = json.loads(Path("out/figures.json").read_text())["chosen"]["child_sum"]
    words, cell, head = 3 * (len(tiny_corpora.WORDS) + 1), 4 * 150 * (3 + 150 + 1), 50 * (300 + 1) + 5 * (50 + 1)
    assert [training["parameters"] for training in trainings] == [words + cell + head] * 5


def test_gcn_learns_classes_that_the_words_give_away_and_repeats_itself():
    first, second = (reproduce("gcn-cora", changes={"steps": 40, "learning_rate": 0.1, "repeats": 1}) for _ in "12")
    assert tracked(first.folder).data.metrics["test/accuracy"] == 100
    records = [json.loads((outcome.folder / "figures.json").read_text()) for outcome in (first, second)]
    assert records[0]["chosen"] == records[1]["chosen"]


def test_the_majority_class_is_that_of_the_training_folds():
    assert reproduce("dcnn-mutag", changes={"steps": 1, "folds": 4}).figures[1].values == pytest.approx([200 / 3] * 4)


def test_the_catalogue_has_every_file_that_the_recipes_read():
    assert FILES.keys() <= PUBLISHED_FILES


def test_planetoids_test_rows_go_to_their_own_nodes():
    data = read_citations("citeseer")
    nodes = [node for node in range(30) if node != 25]
    assert data.words[nodes].nonzero()[:, 1].tolist() == [word for n in nodes for word in (n % 3, 3 + n % 5)]
    assert data.classes[nodes].tolist() == [node % 3 for node in nodes]
    assert not data.words[25].any()
    assert sorted([*data.train.tolist(), *data.validation.tolist(), *data.test.tolist()]) == nodes
    assert (len(data.train), data.edge_index.shape[1]) == (9, 60)


def test_each_molecule_is_tested_once_and_keeps_its_own_bonds():
    data = read_mutag()
    folds = list(data._replace(atoms=data.membership).folds(4, seed=0))  # each atom now names its molecule
    for parts in folds:
        assert sorted(molecule for part in parts for molecule in part.atoms[::3].tolist()) == list(range(12))
        for part in parts:
            assert part.classes.tolist() == (part.atoms[::3] % 3 > 0).tolist()
            assert part.edge_index.equal(data.edge_index[:, : 4 * len(part.classes)])
            assert part.membership.equal(data.membership[: len(part.atoms)])
    assert sorted(molecule for *_, test in folds for molecule in test.atoms[::3].tolist()) == list(range(12))


def test_a_pickle_with_another_checksum_is_never_loaded(command, cache):
    (cache / "planetoid/ind.cora.graph").write_bytes(b"cbuiltins\nopen\n(Vloaded\nVw\ntR.")  # would make a file
    status, _, message = command("reproduce", "gcn-cora")
    assert (status, "ind.cora.graph: this is not the published file" in message) == (2, True)
    assert not Path("loaded").exists()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["gcn-kora"], "Did you mean 'gcn-cora'?"),
        (["gcn-cora", "--set", "step=3"], "Did you mean 'steps'?"),
        (["gcn-cora", "--set", "steps=0"], "steps: '0' will not do"),
        (["gcn-cora", "--glove", "x.txt"], "'glove' is not a setting of this recipe"),
        (["gcn-cora", "--out", "cache"], "never overwritten"),
        (["gcn-cora", "--out", "cache/ptb/ptb.test.txt/below"], "cannot be written"),
        (["scarselli-subgraph", "--set", "nodes=4"], "Error: pattern_nodes must be fewer than nodes."),
        (["tree-lstm-sst", "--glove", "x.txt"], "x.txt: No such file"),
        (["tree-lstm-sick"], f"pip install spacy && {sys.executable} -m spacy download en_core_web_sm"),
        (["gcrn-moving-mnist"], "pip install mlxtend"),
    ],
)
def test_bad_input_exits_2_before_anything_is_written(arguments, expected, command, monkeypatch):
    monkeypatch.setitem(sys.modules, "mlxtend.data", None)
    status, printed, message = command("reproduce", *arguments)
    assert (status, printed, len(message.splitlines())) == (2, "", 1)
    assert expected in message
    assert not Path("runs").exists()


def test_without_the_papers_folder_only_reproduce_is_lost(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "stforecast.papers", None)
    assert command("models")[0] == 0
    status, _, message = command("reproduce", "gcn-cora")
    assert (status, "no stforecast/papers folder" in message) == (2, True)


def test_every_recipe_is_listed_and_in_the_manual(command):
    assert [line.split()[0] for line in command("reproduce")[1].splitlines()] == list(RECIPES)
    manual = (Path(__file__).parents[2] / "docs/papers.md").read_text(encoding="utf-8")
    assert set(re.findall(r"\| `reproduce ([\w-]+)`", manual)) == set(RECIPES)


@pytest.mark.parametrize("name", RECIPES)
def test_only_a_smaller_run_is_said_to_fall_short(name):
    recipe = RECIPES[name]
    assert recipe.departures(recipe.setup(True, {"seed": 5})) == []
    assert bool(recipe.departures(recipe.setup(False, {}))) == bool(recipe.full)
