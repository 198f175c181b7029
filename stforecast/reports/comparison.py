"""The report of a comparison."""

from collections.abc import Mapping
from itertools import cycle

import numpy as np

from stforecast.config.comparison import entry_name
from stforecast.reports.figures import COLOURS, GREY, MODEL, Figure, Line, error_by_lead, listed, loss_figure
from stforecast.reports.leaderboard import BEHIND, TIED, Leaderboard
from stforecast.reports.pages import Page
from stforecast.reports.run import ELSEWHERE, caveats_of, method_of, scored_of, shown_settings
from stforecast.reports.scored import band_finding
from stforecast.reports.wording import ahead, axis_label, counted, number, printable, unit_of

_KEY_COLUMNS = ("model", "MAE", "gap", "")  # a phone shows these first


def comparison_page(board: Leaderboard, failures: Mapping[str, str]) -> Page:
    leader, (header, *rows), table = board.leader, board.text_rows(), board.table
    schema, context, figures = leader.schema, method_of(leader), _ranking(board) + _curves(board)
    best_name, best = next(((name, runs[0]) for name, runs in board.trained.items()), (None, None))
    scored = best and scored_of(best)
    is_close, is_beaten = ((table.standing == TIED) | (table.gap < 0)).any(), table.skill_vs_best.iloc[0] < -1e-6
    settings, seeds = shown_settings((best or leader).settings), int(table.seeds.max())
    members = {
        name: {run.settings.train.seed: entry_name(run.settings) for run in runs}
        for name, runs in board.trained.items()
    }
    content = context | {
        "tone": "poor" if is_beaten else "fair" if is_close else "good",
        "findings": board.findings(),
        "failures": failures,
        "header": header,
        "keys": _KEY_COLUMNS,
        "rows": rows,
        "members": members,
        "figures": figures,
        "unit": unit_of(schema, schema.targets[0]),
        "best": best_name,
        "best_seed": best and best.settings.train.seed,
        "best_is_first": best is leader,
        "band": best and band_finding(best.schema, best.scores["model"]),
        "has_samples": table.sampled.any(),
        "baselines": {name: scores["mae"] for name, scores in leader.scores.items() if name != "model"},
        "block": board.block,
        "faults": scored.faults(0) if scored else [],
        "settings": {key: value for key, value in settings.items() if key not in ("model.name", "train.seed")},
    }
    return Page(
        "report",
        "comparison.html",
        {0: f"Which model forecasts {printable(schema.targets[0])} best, up to {ahead(schema, schema.horizon)} ahead?"},
        f"{counted(len(rows), 'model')}, {counted(seeds, 'seed')} · {context['about']}",
        board.verdict(),
        scored.explorer([0], ELSEWHERE) if scored else None,
        content,
        lambda: [figures[:2], figures[2:]],
        caveats=[
            *board.findings(),
            *(f"{name} failed and is left out." for name in failures),
            *caveats_of(leader.split),
        ],
    )


def _ranking(board: Leaderboard) -> list[Figure]:
    table, schema = board.table, board.leader.schema
    colours = {row.Index: GREY if row.standing == BEHIND else MODEL for row in table.itertuples()}

    def marks(rows: list[tuple[str, float, float, float]]) -> dict[str, list[object]]:
        models, *numbers = zip(*rows, strict=True)
        shown = {"name": list(map(printable, models)), "colour": [colours[name] for name in models]}
        tips = [f"{printable(name)}: {number(value, table.mae.iloc[0], 4)}" for name, value, *_ in rows]
        return {**shown, "tip": [*tips], **dict(zip(("x", "low", "high"), listed(numbers), strict=True))}

    errors = {name: [run.scores["model"]["mae"] for run in board.runs[name]] for name in table.index[~table.sampled]}
    seeds = [(name, mae, min(own), max(own)) for name, own in errors.items() for mae in own]
    gaps = [(row.Index, row.gap, row.gap_low, row.gap_high) for row in table.itertuples()]
    names, height = {"names": list(map(printable, table.index))}, 26 * len(table)
    title = axis_label(schema, schema.targets[0], "Mean absolute error") + " of each seed"
    return [
        Figure(title, "intervals", {"marks": marks(seeds)}, names, height),
        Figure(
            "Gap to the first, with its 95% interval",
            "intervals",
            {"marks": marks(gaps), "rules": {"x": [0]}},
            names,
            height,
        ),
    ]


def _curves(board: Leaderboard) -> list[Figure]:
    schema, trained, by_lead, losses = board.leader.schema, board.trained, [], []
    for name, colour in zip(board.table.index[~board.table.sampled], cycle(COLOURS)):
        errors = np.mean([run.scores["model"]["mae_by_lead"] for run in board.runs[name]], axis=0)
        by_lead.append(Line(name, range(1, schema.horizon + 1), errors, colour))
        if name in trained:
            history = trained[name][0].metrics["history"]
            steps, loss = ([own[key] for own in history] for key in ("step", "val/loss"))
            losses.append(Line(name, steps, loss, colour))
    figures = [error_by_lead(schema, schema.targets[0], by_lead, board.leader.scores)]
    return figures + ([loss_figure("Validation loss of the first seed, by training step", losses)] if losses else [])
