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
_OF_THE_LEADER = ("forecasts", "map", "calibration")


def comparison_page(board: Leaderboard, failures: Mapping[str, str]) -> Page:
    leader, (header, *rows) = board.leader, board.text_rows()
    with styled():
        figures = {"ranking": rendered(_ranking_figure(board)), "by_lead": rendered(_curves_figure(board))}
    settings, is_beaten = shown_settings(leader.settings), board.table.skill_vs_best.iloc[0] < -1e-6
    return render_page(
        "comparison.html",
        figures | run_figures(leader, 0, _OF_THE_LEADER),
        board.verdict(),
        tone="poor" if is_beaten else "fair" if (board.table.standing == TIED).any() else "good",
        findings=board.findings(),
        failures=failures,
        header=header,
        rows=rows,
        seeds=int(board.table.seeds.max()),
        leader=board.table.index[0],
        leader_seed=leader.settings.train.seed,
        baselines={name: scores["mae"] for name, scores in leader.scores.items() if name != "model"},
        block=board.block,
        faults=data_faults(leader),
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
    for row, runs, colour in zip(rows, board.runs.values(), colours, strict=True):
        left.plot([run.scores["model"]["mae"] for run in runs], [row] * len(runs), "o", color=colour, alpha=0.6, mew=0)
    left.plot(table.mae, rows, "|", color=TRUTH, ms=13)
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
    figure, (left, right) = subplots(
        max(3.8, 1 + 0.2 * len(board.runs)), columns=2, right=min(0.92 - _LETTER_WIDTH * longest, 0.76)
    )
    leads, marker = lead_axis(left, schema), "o" if schema.horizon == 1 else ""
    for (name, runs), colour in zip(board.runs.items(), cycle(_COLOURS)):
        style = {"color": colour, "linewidth": 2.4 if runs[0] is leader else 1.1}
        by_lead = np.mean([run.scores["model"]["mae_by_lead"] for run in runs], axis=0)
        left.plot(leads, by_lead, label=printable(name, _LONGEST_NAME), marker=marker, **style)
        history = runs[0].metrics["history"]
        right.plot(*([scores[key] for scores in history] for key in ("step", "val/loss")), ".-", ms=3, **style)
    draw_baselines(left, leader.scores, leads)
    left.set(title="Error by lead, over all seeds", ylabel=axis_label(schema, schema.targets[0], "Mean absolute error"))
    right.set(title="Validation loss of the first seed", xlabel="Training step")
    right.legend(*left.get_legend_handles_labels(), loc="upper left", bbox_to_anchor=(1.01, 1.02))
    return figure
