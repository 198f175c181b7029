from datetime import timedelta

import pytest
from helpers import write

from stforecast import InputError
from stforecast.config.durations import count_steps
from stforecast.config.overrides import amend_reading, parse_assignments, resolve, to_yaml
from stforecast.config.paths import user_path
from stforecast.config.settings import ReadSettings


def test_set_beats_flags_which_beat_the_file_which_beats_defaults(tmp_path):
    config = write(tmp_path, "model: {hidden: 1, cheb_terms: 1, patches: 1}\n", "c.yaml")
    flags, assignments = {"model.hidden": 2, "model.cheb_terms": 2}, parse_assignments(["model.hidden=3"])
    model = resolve(config, flags, assignments).model
    assert (model.hidden, model.cheb_terms, model.patches, model.dropout) == (3, 2, 1, 0.15)


def test_values_mean_what_was_typed(tmp_path):
    config = write(
        tmp_path,
        "data:\n  files: a.csv\n  targets: [NO, 007]\ntrain:\n  learning_rate: 1e-3\n  precision: 32\n",
        "c.yaml",
    )
    settings = resolve(config, parse_assignments(["data.missing=[0, -999, M]", "data.node=007", "data.decimal=,"]))
    assert (settings.data.targets, settings.train.learning_rate, settings.train.precision) == (
        ("NO", "007"),
        0.001,
        "32",
    )
    assert (settings.data.missing, settings.data.node, settings.data.decimal) == (("0", "-999", "M"), "007", ",")
    assert settings.data.files == (str(tmp_path / "a.csv"),)
    assert resolve(write(tmp_path, to_yaml(settings), "again.yaml")) == settings


def test_the_samples_job_applies_only_to_the_sample():
    assert resolve(None, {"forecast.horizon": "1h"}).data.targets == ("temperature",)
    assert resolve(None, {"data.files": ["mine.csv"]}).data.targets == ()


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("model.hiden=8", "Did you mean 'model.hidden'"),
        ("hidden=8", "Did you mean 'model.hidden'"),
        ("train.dropout=0", "Did you mean 'model.dropout'"),
        ("model.name=gcrn2-lsmt", "Did you mean 'gcrn2-lstm'"),
        ("data.timezone=Europe/Brusels", "Did you mean 'Europe/Brussels'"),
        ("model.hidden=0", "model.hidden: '0' will not do"),
        ("forecast.horizon=1m", "not a duration"),
        ("forecast.quantiles=[5, 95]", "between 0 and 1"),
        ("split.test=0.95", "nothing to train on"),
        ("model.hidden", "key=value"),
        ("data.missing=0,-999", "in brackets"),
    ],
)
def test_a_mistake_is_explained(assignment, message):
    with pytest.raises(InputError, match=message):
        resolve(None, parse_assignments([assignment]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model:\n\thidden: 3", ", line 2"),
        ("modle:\n  hidden: 3", ".*'model.hidden'"),
        ("model: gcn", ".*is a section"),
    ],
)
def test_a_mistake_in_a_config_names_the_file(tmp_path, text, message):
    with pytest.raises(InputError, match=f"c.yaml{message}"):
        resolve(write(tmp_path, text, "c.yaml"))


def test_only_reading_can_be_changed_after_training():
    assert amend_reading(ReadSettings(step="1h"), {"data.dayfirst": "true"}) == ReadSettings(step="1h", dayfirst=True)
    with pytest.raises(InputError, match="fixed by training"):
        amend_reading(ReadSettings(), {"model.hidden": 3})


@pytest.mark.parametrize(("text", "steps"), [("90min", 18), ("1.5 Hours", 18), ("2d", 576), ("7", 7), ("300s", 1)])
def test_durations(text, steps):
    assert count_steps("horizon", text, timedelta(minutes=5)) == steps


def test_a_tilde_is_the_home_folder_or_else_part_of_the_name(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert user_path("~/a.csv") == tmp_path / "a.csv"
    assert user_path("~no such user.csv").name == "~no such user.csv"


def test_a_config_may_merge_sections_and_quote_null(tmp_path):
    text = "data:\n  <<: {node: 'null', step: 1h}\n  start: 2024-01-01\n  timezone: null\n  dayfirst: true\n"
    data = resolve(write(tmp_path, text, "c.yaml")).data
    assert (data.node, data.step, data.start, data.timezone, data.dayfirst) == ("null", "1h", "2024-01-01", None, True)
