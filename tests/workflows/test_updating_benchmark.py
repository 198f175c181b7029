import json
import runpy
from pathlib import Path

import numpy as np
from helpers import QUICK, long_table

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


def test_updates_in_a_row_learn_a_daily_wave_that_the_old_model_has_not_seen(tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(BENCHMARKS)
    script, steps = runpy.run_path(str(BENCHMARKS / "updating.py")), np.arange(960)[:, None]
    values = (steps >= 240) * 5 * np.sin(steps * np.pi / 12) + np.random.default_rng(0).normal(20, 0.3, (960, 3))
    long_table("ABC", "1h", x=values).to_csv(tmp_path / "readings.csv", index=False)
    (tmp_path / "task.json").write_text(json.dumps({"target": "x", "horizon": 3, "stride": 5}))
    script["benchmark"](script["load_task"](str(tmp_path), None), [2], 0.25, QUICK)

    rows = [line.split(" | ") for line in capsys.readouterr().out.splitlines() if tmp_path.name in line]
    afresh, old, *updated = (float(row[2]) for row in rows)
    assert len(updated) == 2 and max(afresh, *updated) < 0.8 * old
