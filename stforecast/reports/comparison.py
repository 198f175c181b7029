"""The report of a comparison."""

from collections.abc import Mapping
from itertools import cycle

import numpy as np
from matplotlib.figure import Figure

from stforecast.reports.canvas import GREY, MODEL, TRUTH, draw_baselines, lead_axis, rendered, styled, subplots
from stforecast.reports.leaderboard import BEHIND, TIED, Leaderboard
from stforecast.reports.pages import Page, render_page
from stforecast.reports.run import data_faults, run_figures, shared_context, shown_settings
from stforecast.reports.wording import axis_label, printable

_COLOURS = (MODEL, "#c43329", "#7a52b3", "#12939a", "#b8960c", "#d667a8", "#7a5642", "#6aa9e9", "#86a832", GREY)
_LONGEST_NAME = 45
_LETTER_WIDTH = 0.007  # of the figure's
_OF_THE_BEST = ("forecasts", "map", "calibration")


def comparison_page(board: Leaderboard, failures: Mapping[str, str]) -> Page:
    leader, (header, *rows) = board.leader, board.text_rows()
    with styled():
        figures = {"ranking": rendered(_ranking_figure(board)), "by_lead": rendered(_curves_figure(board))}
    best_name, best = next(((name, runs[0]) for name, runs in board.trained.items()), (None, None))
    is_close = ((board.table.standing == TIED) | (board.table.gap < 0)).any()
    settings, is_beaten = shown_settings((best or leader).settings), board.table.skill_vs_best.iloc[0] < -1e-6
    return render_page(
        "comparison.html",
        figures | (run_figures(best, 0, _OF_THE_BEST) if best else {}),
        board.verdict(),
        tone="poor" if is_beaten else "fair" if is_close else "good",
        findings=board.findings(),
        failures=failures,
        header=header,
        rows=rows,
        seeds=int(board.table.seeds.max()),
        best=best_name,
        best_seed=best and best.settings.train.seed,
        best_leads=best is leader,
        has_samples=board.table.sampled.any(),
        baselines={name: scores["mae"] for name, scores in leader.scores.items() if name != "model"},
        block=board.block,
        faults=data_faults(best) if best else [],
        settings={key: value for key, value in settings.items() if key not in ("model.name", "train.seed")},
        **shared_context(leader, leader.schema.targets[0]),
    )


def _ranking_figure(board: Leaderboard) -> Figure:
    table, schema = board.table, board.leader.schema
    names = [printable(name, _LONGEST_NAME) for name in table.index]
    margin = 0.03 + _LETTER_WIDTH * max(map(len, names))
    figure, (left, right) = subplots(1.1 + 0.3 * len(table), columns=2, left=margin, wspace=0.08)
    rows = np.arange(len(table))
    colours = [GREY if standing == BEHIND else MODEL for standing in table.standing]
    for row, runs, colour in zip(rows[~table.sampled], board.runs.values(), colours, strict=False):
        left.plot([run.scores["model"]["mae"] for run in runs], [row] * len(runs), "o", color=colour, alpha=0.6, mew=0)
    left.plot(table.mae.mask(table.sampled), rows, "|", color=TRUTH, ms=13)
    left.set(title="Each seed, and their mean", xlabel=axis_label(schema, schema.targets[0], "Mean absolute error"))
    right.axvline(0, color=TRUTH, linestyle="--", linewidth=1)
    right.hlines(rows, table.gap_low, table.gap_high, colours, linewidth=2)
    right.scatter(table.gap, rows, 28, colours, zorder=3)
    right.set(title="Gap to the leader, with its 95% interval", xlabel="An interval that crosses 0 is within noise")
    for axes, labels in ((left, names), (right, [""] * len(table))):
        axes.set_yticks(rows, labels)
        axes.set_ylim(len(table) - 0.5, -0.5)
        axes.locator_params("x", nbins=6)
    return figure


def _curves_figure(board: Leaderboard) -> Figure:
    leader, schema = board.leader, board.leader.schema
    longest = min(max(map(len, board.runs)), _LONGEST_NAME)
    shown, trained = {name: board.runs[name] for name in board.table.index[~board.table.sampled]}, board.trained
    margin = min(0.92 - _LETTER_WIDTH * longest, 0.76)
    figure, (left, *right) = subplots(max(3.8, 1 + 0.2 * len(shown)), columns=1 + bool(trained), right=margin)
    leads, marker = lead_axis(left, schema), "o" if schema.horizon == 1 else ""
    for (name, runs), colour in zip(shown.items(), cycle(_COLOURS)):
        style = {"color": colour, "linewidth": 2.4 if runs[0] is leader else 1.1}
        by_lead = np.mean([run.scores["model"]["mae_by_lead"] for run in runs], axis=0)
        left.plot(leads, by_lead, label=printable(name, _LONGEST_NAME), marker=marker, **style)
        if name in trained:
            history = runs[0].metrics["history"]
            right[0].plot(*([scores[key] for scores in history] for key in ("step", "val/loss")), ".-", ms=3, **style)
            right[0].set(title="Validation loss of the first seed", xlabel="Training step")
    draw_baselines(left, leader.scores, leads)
    left.set(title="Error by lead, over all seeds", ylabel=axis_label(schema, schema.targets[0], "Mean absolute error"))
    labels = [line.get_label() for line in left.lines]  # by itself, Matplotlib would skip a name like _mine
    figure.axes[-1].legend(left.lines, labels, loc="upper left", bbox_to_anchor=(1.01, 1.02))
    return figure
