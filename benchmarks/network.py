"""Score the forecasts of sensors that the model has not learnt, and of places that have no sensor.

python benchmarks/network.py [TASK...]

A task is as for accuracy.py. One model learns the first 80 % of the clock with all sensors, and another without every
fifth. Those then start a day, or 96 steps if that is more, before the rest of the record, or never report at all.
"""

import argparse
from typing import Any

import numpy as np
import pandas as pd
from accuracy import GIVEN_SHARE, load_task, scratch_run

import stforecast
from stforecast.config.overrides import resolve
from stforecast.data.sensor_data import read_sources
from stforecast.geometry import cartesian


def run(name: str) -> None:
    name, settings, _ = load_task(name, None)
    panel, _, edges = read_sources(resolve(None, settings))
    (target,), times = panel.targets_named(settings["data.targets"]), panel.clock.times(np.arange(len(panel)))
    keys = pd.MultiIndex.from_product([times, panel.nodes], names=["time", "node"])
    table = pd.DataFrame(panel.read().reshape(len(keys), -1), keys, list(panel.variables)).reset_index()
    given, held_out, nodes = int(GIVEN_SHARE * len(panel)), list(panel.nodes[2::5]), None
    if places := panel.coordinates:
        nodes = pd.DataFrame(places.points, columns=["lat", "lon"] if places.geographic else ["x", "y"])
        nodes.insert(0, "node", panel.nodes)
    graph, is_known = {"nodes": nodes, "edges": edges and edges.table().frame}, ~table.node.isin(held_out)

    def trained(rows: pd.DataFrame) -> stforecast.Forecaster:
        terms = {"target": target, "horizon": settings["forecast.horizon"], **graph}
        with scratch_run() as out:
            split = {"split.val": 0.125, "split.test": 0}
            return stforecast.train(rows[rows.time < times[given]], **terms, out=out, settings=split)

    def forecasts(model: stforecast.Forecaster, rows: pd.DataFrame, **tables: Any) -> pd.DataFrame:
        return stforecast.backtest(model, rows, start=times[given - 1], **tables).forecasts

    def scored(rows: pd.DataFrame) -> tuple[float, float]:
        rows = rows[rows.node.isin(held_out)].merge(table[["time", "node", target]].dropna())
        return abs(rows.forecast - rows[target]).mean(), rows[target].between(rows["q0.05"], rows["q0.95"]).mean()

    model, lead = trained(table[is_known]), max(96, pd.Timedelta("1D") // panel.clock.step)
    mae, coverage = scored(forecasts(model, table[is_known | (table.time >= times[given - lead])], **graph))
    print(f"{name}, new sensors: {mae / scored(forecasts(trained(table), table))[0]:.3f} of the MAE", end="")
    print(f" with their whole past, and the band held {coverage:.1%}", flush=True)
    if places and nodes is not None:
        rows = forecasts(model, table[is_known], places=nodes[nodes.node.isin(held_out)])
        mae, coverage = scored(rows)
        points = pd.DataFrame(cartesian(places.points, places.geographic), panel.nodes)
        sensors = rows.pivot(index=["origin", "time"], columns="node", values="forecast").drop(columns=held_out)
        offsets = points.loc[sensors.columns].to_numpy()[:, None] - points.loc[held_out].to_numpy()
        weights = pd.DataFrame(1 / (np.square(offsets).sum(axis=-1) + 1e-12), sensors.columns, held_out)
        plain = (sensors @ (weights / weights.sum())).rename_axis(columns="node").stack().rename("forecast")
        inverse, _ = scored(rows.drop(columns="forecast").merge(plain.reset_index()))
        print(f"{name}, places: {mae / inverse:.3f} of inverse distances' MAE, and the band held {coverage:.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", nargs="*", default=["los-loop", "cities"])
    for task in parser.parse_args().tasks:
        run(task)
