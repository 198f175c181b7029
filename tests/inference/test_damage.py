"""A model or a run whose files are cut, garbled or swapped gives the right result, or is refused with the cause."""

import json
import shutil

import pytest
import torch
from helpers import quick_train

import stforecast
from stforecast import InputError

SHORT = {"train.steps": 4}
DAMAGES = {
    "emptied": lambda own, other: b"",
    "cut": lambda own, other: own[: len(own) // 2],
    "garbled": lambda own, other: own[: len(own) // 2] + b'"\xff' * 100 + own[len(own) // 2 + 200 :],
    "swapped": lambda own, other: other,
    "foreign": lambda own, other: b"[1, 2]",
    "removed": None,
}


@pytest.fixture(scope="module")
def runs(readings):
    """Two runs whose weights have the same shapes."""
    return [quick_train(readings, SHORT, seed=seed) for seed in (0, 1)]


@pytest.fixture
def damaged(runs, tmp_path):
    def damaged(name, damage):
        own, other = (run.run_folder for run in runs)
        shutil.copytree(own, tmp_path, dirs_exist_ok=True)
        if DAMAGES[damage]:
            (tmp_path / name).write_bytes(DAMAGES[damage]((own / name).read_bytes(), (other / name).read_bytes()))
        else:
            (tmp_path / name).unlink()
        return tmp_path

    return damaged


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("name", ["forecaster.json", "arrays.safetensors"])
def test_a_damaged_model_is_refused_with_the_files_name(damaged, name, damage):
    with pytest.raises(InputError, match=f"model is damaged .*{name}"):
        stforecast.load(damaged(f"model/{name}", damage))


def test_a_changed_setting_is_damage_too(runs, tmp_path):
    runs[0].save(tmp_path)
    manifest = tmp_path / "forecaster.json"
    manifest.write_text(manifest.read_text().replace('"hidden": 8', '"hidden": 9'))
    with pytest.raises(InputError, match="checksum"):
        stforecast.load(tmp_path)


@pytest.mark.parametrize("name", ["checkpoints", "checkpoints/last.ckpt", "nowhere", "x" * 300])
def test_what_is_no_model_is_refused(runs, name):
    with pytest.raises(InputError, match="no saved model here"):
        stforecast.load(runs[0].run_folder / name)


def test_a_place_that_cannot_be_written_is_refused_before_the_work(run):
    for command in (["train"], ["predict", "no model"]):
        status, _, notices = run(*command, "my data.csv", "--out", "x" * 300 + ".csv")
        assert (status, "cannot be written" in notices) == (2, True)


@pytest.mark.parametrize("damage", [damage for damage in DAMAGES if damage != "removed"])
def test_a_damaged_checkpoint_or_another_runs_is_refused(damaged, readings, damage):
    folder = damaged("checkpoints/last.ckpt", damage)
    (folder / ".done").unlink()
    with pytest.raises(InputError, match="of another run" if damage == "swapped" else "checkpoint is damaged"):
        quick_train(readings, SHORT, out=folder, resume=True)


def test_weights_that_another_program_saved_are_no_checkpoint(damaged, readings):
    folder = damaged(".done", "removed")
    torch.save(torch.ones(3), folder / "checkpoints/last.ckpt")
    with pytest.raises(InputError, match="checkpoint is damaged"):
        quick_train(readings, SHORT, out=folder, resume=True)


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_run_is_not_resumed_without_knowing_how_it_began(damaged, readings, damage):
    with pytest.raises(InputError, match=r"run\.json"):
        quick_train(readings, SHORT, out=damaged("run.json", damage), resume=True)


def test_an_edited_config_does_not_change_a_run_half_way(readings, tmp_path):
    readings.to_parquet(tmp_path / "data.parquet")
    config = quick_train(tmp_path / "data.parquet", SHORT).run_folder / "config.yaml"
    config.write_text(config.read_text().replace("hidden: 8", "hidden: 9"))
    with pytest.raises(InputError, match=r"model\.hidden was 8 and is now 9"):
        stforecast.train(out=config.parent, resume=True)


@pytest.mark.parametrize("damage", ["cut", "swapped"])
def test_lost_scores_are_made_again(damaged, runs, readings, damage):
    folder = damaged("metrics.json", damage)
    quick_train(readings, SHORT, out=folder, resume=True)
    assert json.loads((folder / "metrics.json").read_text())["test"] == runs[0].metrics["test"]


def test_another_runs_model_is_neither_taken_nor_overwritten(damaged, runs, readings):
    folder = damaged("model/arrays.safetensors", "swapped")
    shutil.copy(runs[1].run_folder / "model/forecaster.json", folder / "model")
    with pytest.raises(InputError, match=r"another run's model\. Move it away"):
        quick_train(readings, SHORT, out=folder, resume=True)
    assert stforecast.load(folder).schema.seed == 1
    (folder / "model").rename(folder / "away")
    quick_train(readings, SHORT, out=folder, resume=True)
    assert stforecast.predict(folder, readings).equals(runs[0].predict(readings))


def test_a_finished_run_needs_no_checkpoint(damaged, runs, readings):
    again = quick_train(readings, SHORT, out=damaged("checkpoints/last.ckpt", "removed"), resume=True)
    assert again.metrics["seconds"] == runs[0].metrics["seconds"]
