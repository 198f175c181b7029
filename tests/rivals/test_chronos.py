"""`make test-chronos` installs the package and runs these. Only the last one downloads a model."""

import numpy as np
import pytest
import torch
from helpers import dataset_of, long_table

chronos = pytest.importorskip("chronos", reason="needs chronos-forecasting, as in 'make test-chronos'")

import stforecast  # noqa: E402
from stforecast.errors import InputError  # noqa: E402
from stforecast.rivals import pretrained  # noqa: E402
from stforecast.rivals.pretrained import load_chronos  # noqa: E402
from stforecast.rivals.scoring import score_rival  # noqa: E402

STEPS = np.arange(900)[:, None]
VALUES = 50 + np.array([10, 20, 5]) * np.sin(STEPS * np.pi / 12) + np.random.default_rng(0).normal(size=(900, 3))


def save_untrained(folder, seed=0):
    torch.manual_seed(seed)
    patches = dict.fromkeys(["input_patch_size", "input_patch_stride", "output_patch_size"], 16)
    config = chronos.chronos2.config.Chronos2CoreConfig(
        **{"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 2, "num_heads": 2, "initializer_factor": 0.5},
        chronos_config={
            "context_length": 64,
            "use_reg_token": True,
            "quantiles": [0.05, *(n / 10 for n in range(1, 10)), 0.95],
            **patches,
        },
        chronos_pipeline_class="Chronos2Pipeline",
    )
    chronos.Chronos2Model(config).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def untrained(tmp_path_factory):
    return save_untrained(tmp_path_factory.mktemp("chronos"))


def forecast(checkpoint, values, origin=800):
    windows = dataset_of(long_table("ABC", "1h", x=values), {"forecast.horizon": 3}).windows
    return load_chronos(checkpoint, windows, np.array([origin]), 0).forecast(np.array([origin]))[0]


def test_all_nodes_are_one_group_that_ends_at_the_origin(untrained):
    pipeline = chronos.BaseChronosPipeline.from_pretrained(untrained)
    series = torch.tensor(VALUES[801 - 64 : 801].T[None], dtype=torch.float32)
    (expected,), _ = pipeline.predict_quantiles(series, 3, [0.05, 0.5, 0.95])
    np.testing.assert_allclose(forecast(untrained, VALUES), np.sort(expected.swapaxes(0, 1)), atol=1e-3)


def test_a_large_network_is_cut_into_groups(untrained, monkeypatch):
    changed = np.column_stack([VALUES[:, :2], VALUES[::-1, 2]])
    assert not np.allclose(forecast(untrained, VALUES)[:, :2], forecast(untrained, changed)[:, :2], atol=1e-3)
    monkeypatch.setattr(pretrained, "_LARGEST_GROUP", 2)
    np.testing.assert_allclose(forecast(untrained, VALUES)[:, :2], forecast(untrained, changed)[:, :2], atol=1e-3)


def test_a_node_that_has_long_been_silent_keeps_its_last_reading(untrained):
    values = np.where((STEPS > 700) & (np.arange(3) == 1), np.nan, VALUES)
    np.testing.assert_allclose(forecast(untrained, values)[:, 1], VALUES[700, 1], rtol=1e-5)


def test_a_folder_without_a_model_is_refused(tmp_path):
    with pytest.raises(InputError, match="no Chronos model could be loaded"):
        forecast(str(tmp_path), VALUES)


def test_it_is_run_on_a_stated_sample_and_again_only_once_its_folder_has_changed(tmp_path, monkeypatch):
    label, loads = f"chronos-2:{save_untrained(tmp_path / 'model')}", []
    monkeypatch.setattr(pretrained, "load_chronos", lambda *given: loads.append(1) or load_chronos(*given))

    def compare():
        job = {"models": ["last-week", label], "horizon": 3, "origins": 10, "out": tmp_path / "out"}
        return stforecast.compare(long_table("ABC", "1h", x=VALUES), **job)

    comparison = compare()
    assert comparison.leaderboard.origins.to_dict() == {"last-week": 178, label: 10}
    assert f"{label} is scored on 10 of the 178 origins" in " ".join(comparison.board.findings())
    assert compare().leaderboard.equals(comparison.leaderboard) and len(loads) == 1
    save_untrained(tmp_path / "model", seed=1)
    assert compare().leaderboard.mae[label] != comparison.leaderboard.mae[label]


def test_the_smallest_model_on_the_hub_follows_a_daily_cycle():
    windows = dataset_of(long_table("ABC", "1h", x=VALUES), {"forecast.horizon": 6}).windows
    try:
        rival = load_chronos("amazon/chronos-bolt-tiny", windows, np.arange(800, 824, 3), 0)
    except InputError as error:
        pytest.skip(f"the model cannot be fetched: {error}")
    scores = score_rival(rival, windows).scores
    assert 0.6 < scores["model"]["mae"] < 1.5 < scores["persistence"]["mae"] / 3  # the noise alone gives 0.8
    assert "coverage" not in scores["model"]  # it has no quantile under 0.1
