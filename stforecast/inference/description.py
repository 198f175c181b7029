"""A Forecaster in a few lines, as a notebook shows it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from stforecast.config.durations import format_duration
from stforecast.errors import listing
from stforecast.features.schema import Schema


def describe(schema: Schema, metrics: Mapping[str, Any], run_folder: Path | None) -> str:
    """What it forecasts, what it needs and, where its run's `metrics` are at hand, how well it did."""

    def span(steps: int) -> str:
        counted = f"{steps} step{'s' * (steps > 1)}"
        return f"{format_duration(steps * schema.clock.step)} ({counted})" if schema.reading.dated else counted

    lines: dict[str, Any] = {
        "targets": listing(schema.targets),
        "past inputs": listing(schema.past_inputs),
        "future inputs": listing(schema.future_inputs),
        "nodes": f"{len(schema.nodes):,}: {listing(schema.nodes, 3)}",
        "horizon": span(schema.horizon),
        "history": span(schema.history),
        "quantiles": ", ".join(map(str, schema.quantiles)),
        "learnt until": schema.learnt_until,
    }
    split = "test" if metrics.get("test") else "validation"
    if (error := (metrics.get(split) or {}).get("mae")) is not None:
        target, best = metrics["target"], metrics["best_baseline"]
        unit = f" {schema.units[target]}" if target in schema.units else ""
        beside = f", and {rival:.4g} by {best}" if (rival := metrics["baselines"][best]["mae"]) is not None else ""
        lines[f"{split} MAE"] = f"{error:.4g}{unit} for {listing([target])}{beside}"
    lines["run folder"] = run_folder and str(run_folder)
    rows = (f"  {name:<15}{value}" for name, value in lines.items() if value)
    return "\n".join([f"Forecaster({schema.model.name})", *rows])
