"""Each way in which training windows are changed."""

import numpy as np
import pytest
import torch
from helpers import dataset_of, long_table
from torch.utils._python_dispatch import TorchDispatchMode

from stforecast.config.overrides import resolve
from stforecast.features.folds import OutOfFoldWindows
from stforecast.features.leaders import choose_leaders
from stforecast.inference.assembly import new_network, sizes_of
from stforecast.training.augmentation import Augmentation, Draws
from stforecast.training.optimizers import build_optimizer
from stforecast.training.sampler import WindowSampler
from stforecast.training.task import ForecastTask

STEPS, NODES, HISTORY, WINDOWS = 24 * 70, "ABCDEF", 48, 2000
HOURS = np.arange(STEPS)[:, None]
IS_WEEKEND = (HOURS // 24 + 4) % 7 > 4
NOISE = np.random.default_rng(0).normal(size=(STEPS + 2, len(NODES)))
WAVE = np.sin(HOURS * np.pi / 12)
WEATHER = 4 * WAVE + NOISE[2:] + NOISE[1:-1]
COUNTS = np.random.default_rng(0).poisson(np.where(IS_WEEKEND, 20, 100) * (1 + WAVE) ** 3, (STEPS, len(NODES)))


def dataset_for(values):
    return dataset_of(long_table(NODES, step="1h", x=values), {"forecast.horizon": 6, "data.mask_frozen": False})


def parts_for(values):
    """The augmentation, some origins, their plain batch, and the draws for them."""
    dataset = dataset_for(values)
    folds = OutOfFoldWindows(dataset, dataset.splits.train.stop)
    origins, draws = np.resize(folds.origins, WINDOWS), Draws(np.random.default_rng(0), WINDOWS, slice(None))
    return Augmentation(dataset, folds, sensor_dropout=0.03), origins, folds.batch(origins), draws


def whole(batch):
    """[window, step, node]: the readings, and then the targets."""
    return torch.cat([batch.inputs.readings, batch.targets], dim=1)[..., 0].numpy()


def test_mixed_anomalies_are_new_and_keep_their_variance_and_memory():
    augmentation, origins, plain, draws = parts_for(WEATHER)
    before, after = (
        whole(batch) - plain.inputs.usual[:, :, 0, :, 0].numpy()
        for batch in (plain, augmentation.mixed(origins, draws))
    )
    assert after.std() == pytest.approx(before.std(), rel=0.02)
    # Each anomaly shares one of its two terms with the next, also across the origin.
    assert np.corrcoef(after[:, HISTORY - 1].ravel(), after[:, HISTORY].ravel())[0, 1] == pytest.approx(0.5, abs=0.04)
    mean_cosine = np.sin(0.4 * np.pi) / (0.4 * np.pi)
    assert np.corrcoef(before.ravel(), after.ravel())[0, 1] == pytest.approx(mean_cosine, abs=0.03)


def test_only_anomalies_that_are_near_normal_are_mixed():
    showers = np.exp(NOISE[2:]) * (NOISE[:-2] > 1.3)
    assert [parts_for(values)[0].mixed_share for values in (WEATHER, showers)] == [1, 0]


def test_an_odd_day_keeps_its_readings_and_gets_the_other_kinds_calendar_and_usual_values():
    augmentation, origins, plain, draws = parts_for(COUNTS)
    old, new = plain.inputs, augmentation.with_odd_days(plain, origins, draws).inputs
    is_odd = (old.calendar != new.calendar).any(dim=-1)
    assert new.readings.equal(old.readings) and 0.1 < is_odd.any(dim=1).float().mean() < 0.25
    for days, odd in zip(old.days[is_odd.any(dim=1)], is_odd[is_odd.any(dim=1)], strict=True):
        assert odd.equal(days == days[odd][0])
    means, others = old.usual[:, :, 0], old.usual[:, :, 0] + old.other_kind
    torch.testing.assert_close(new.usual[:, :, 0], torch.where(is_odd[..., None, None], others, means))
    torch.testing.assert_close(new.usual[:, :, 0] + new.other_kind, torch.where(is_odd[..., None, None], means, others))


def test_a_gain_multiplies_a_nodes_counts_and_their_targets_alike():
    augmentation, _, plain, draws = parts_for(COUNTS)
    zero = -COUNTS[: int(0.7 * STEPS)].mean() / COUNTS[: int(0.7 * STEPS)].std()
    before, after = whole(plain) - zero, whole(augmentation.with_gains(plain, draws)) - zero
    gains = after.sum(axis=1, keepdims=True) / before.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(after, gains * before, atol=1e-4)
    assert np.log(gains).std() == pytest.approx(0.1, rel=0.1)  # half of the windows, with two terms of 0.1


def test_a_shift_lasts_through_the_targets():
    augmentation, _, plain, draws = parts_for(WEATHER)
    shifts = (whole(augmentation.with_shifts(plain, draws)) - whole(plain)).transpose(0, 2, 1)
    shifts = shifts[shifts.any(axis=-1)]
    assert len(shifts) == pytest.approx(0.01 * WINDOWS * len(NODES), rel=0.25)
    np.testing.assert_allclose(shifts, shifts[:, -1:] * np.maximum.accumulate(shifts != 0, axis=1), atol=1e-4)
    assert shifts[:, HISTORY - 3].all() and shifts[:, 0].any() and not shifts[:, 0].all()
    assert shifts.min() < -25 and shifts.max() > 25


def test_outages_of_every_length_reach_the_origin_and_spare_the_targets():
    augmentation, _, plain, draws = parts_for(WEATHER)
    batch = augmentation.with_outages(plain, draws, partial=True)
    is_gap = batch.inputs.readings[..., 0].isnan().numpy()
    lengths = is_gap.sum(axis=1)
    assert batch.targets.equal(plain.targets) and (is_gap == np.maximum.accumulate(is_gap, axis=1)).all()
    assert set(range(25)) | {HISTORY} <= set(lengths.ravel())
    assert 0.01 < (lengths > 0).all(axis=1).mean() < 0.03  # a late feed of all nodes


@pytest.mark.parametrize("values", [WEATHER, COUNTS], ids=["weather", "counts"])
def test_processes_share_out_the_batch_that_one_would_have(values):
    sampler = WindowSampler(dataset_for(values), resolve(None))
    alone, second = sampler.training(7, 1, slice(None)), sampler.training(7, 1, slice(1, None, 3))
    expected = [part[1::3] for part in (*alone.inputs, alone.targets)]
    torch.testing.assert_close([*second.inputs, second.targets], expected, equal_nan=True)


class Operations(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.count += not function.is_view
        return function(*args, **kwargs or {})


def test_a_default_step_with_three_members_has_under_700_operations():
    values = COUNTS + 30 * np.column_stack([np.roll(NOISE[2:, 0], node) for node in range(len(NODES))])
    dataset, settings = dataset_for(values), resolve(None)
    dataset = dataset.with_node_state(leaders=choose_leaders(dataset))
    schema, features = dataset.windows.schema, dataset.windows.features
    task = ForecastTask(new_network(schema, features, None), sizes_of(schema, features), schema.quantiles, 1)
    assert schema.model.members == 3 and task.network.embedding.heads and features.calendar.kinds > 1
    sampler, optimizer = WindowSampler(dataset, settings), build_optimizer(task, settings.train, bf16=False)
    for step in range(2):  # the first makes the optimiser's state
        with Operations() as operations:
            optimizer.zero_grad()
            task.step(sampler.training(step, 1, slice(None))).loss.backward()
            torch.nn.utils.clip_grad_norm_(task.parameters(), 1.0, foreach=True)
            optimizer.step()
    assert operations.count < 700
