"""One HTML page, which needs no other file and runs no script."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any

import tileweave
from tileweave.workflow import _charts
from tileweave.workflow._bench import Measurement
from tileweave.workflow._check import Outcome
from tileweave.workflow._folder import Folder
from tileweave.workflow._review import Remark
from tileweave.workflow._text import size_text, summary

_STYLE = """
:root { color-scheme: light dark; --line: #8884; --good: #1a7f37; --bad: #d1242f; --mind: #b7791f; }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 1000px; margin: auto; padding: 1rem; }
h2 { margin-top: 2rem; border-bottom: 1px solid var(--line); }
table { border-collapse: collapse; width: 100%; font-size: 14px; }
th, td { text-align: left; vertical-align: top; padding: 3px 12px 3px 0; }
td { border-top: 1px solid var(--line); white-space: nowrap; }
td:last-child { white-space: pre-wrap; overflow-wrap: anywhere; min-width: 16em; width: 100%; }
pre { background: #8882; padding: .6rem; white-space: pre-wrap; overflow-wrap: anywhere; }
.chart, .rows { overflow-x: auto; }
.good { color: var(--good); } .bad { color: var(--bad); } .mind { color: var(--mind); }
svg text { fill: currentColor; font-size: 13px; } circle { fill: currentColor; opacity: .6; }
.compute { fill: #3b82f6; } .transfer { fill: #f59e0b; } .other { fill: #9ca3af; }
.wrong { fill: var(--bad); }
"""
_OPEN_FAILURES = 3
_COLOURS = {"ok": "good", "note": "", "warning": "mind", "not run": "mind"}


def _status(word: str) -> str:
    return f'<b class="{_COLOURS.get(word, "bad")}">{escape(word)}</b>'


def _table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The first cell of a row is HTML already."""
    lines = ["".join(f"<th>{head}</th>" for head in heads)] * bool(heads)
    lines += [
        "".join(f"<td>{cell}</td>" for cell in (first, *map(escape, rest))) for first, *rest in rows
    ]
    return f'<div class="rows"><table>{"".join(f"<tr>{line}</tr>" for line in lines)}</table></div>'


def _interface(folder: Folder) -> str:
    design, rows = folder.design, []
    for label, tensors in (("Inputs", design.inputs), ("Outputs", design.outputs)):
        texts = [
            f"{name} [{', '.join(each.text for each in tensor.extents)}] "
            f"{tensor.type}{'?' * tensor.is_optional}"
            for name, tensor in tensors.items()
        ]
        rows.append((label, "; ".join(texts)))
    rows += [
        (escape(name), ", ".join(dict.fromkeys(row[name] for row in design.types)))
        for name in design.types[0]
    ]
    rows += [(f"A rank holds {when}", text) for when, text in design.holds.items()]
    return _table((), rows)


def _failures(folder: Folder, outcomes: Sequence[Outcome]) -> Iterable[str]:
    failed = sorted((each for each in outcomes if each.failure), key=lambda each: each.case.bytes)
    for index, outcome in enumerate(failed):
        if failure := outcome.failure:
            is_open = " open" * (index < _OPEN_FAILURES)
            yield (
                f"<details{is_open}><summary>{escape(outcome.case.name)}: "
                f"{_status(failure.kind)}</summary>"
            )
            command = folder.command("check", *outcome.flags)
            yield f"<pre>{escape(failure.message)}\n\n{escape(command)}</pre>"
            if failure.picture:
                yield (
                    "<p>Red is wrong. The last axis runs to the right.</p>"
                    + _charts.wrong_elements(failure.picture)
                )
            yield "</details>"


def _speed(speed: Measurement | str) -> str:
    if isinstance(speed, str):
        return f"<p>Not measured: {escape(speed)}</p>"
    bus = (
        f" Bus bandwidth: {speed.bus_bandwidth:.2f} GB/s."
        if speed.bus_bandwidth is not None
        else ""
    )
    method = (
        f"{speed.case}; ranks: {speed.ranks}; threads of each: {speed.threads}. Caches are cold. "
        f"Bars are medians, dots are rounds, and shorter is faster.{bus}"
    )
    return (
        f"<p><b>{escape(speed.verdict())}.</b></p><p>{escape(' '.join([method, *speed.notes]))}</p>"
        + _charts.speed(speed.samples)
        + _phases(speed.phases)
    )


def _phases(phases: Mapping[str, float]) -> str:
    if not phases:
        return ""
    caption = "Where rank 0's blocks spend one call, summed over its threads."
    return f"<h2>Phases</h2><p>{caption}</p>{_charts.shares(phases)}"


def _timeline(trace: Mapping[str, Any]) -> str:
    caption = "The kernel {kernel}, in the case {case}:".format(**trace["otherData"])
    return f"<p>{escape(caption)}</p>{_charts.timeline(trace)}"


def page(
    folder: Folder,
    outcomes: Sequence[Outcome],
    remarks: Sequence[Remark],
    speed: Measurement | str,
    timeline: Mapping[str, Any] | None,
) -> str:
    name, failures = escape(folder.design.name), list(_failures(folder, outcomes))
    errors = sum(each.level == "error" for each in remarks)
    headline = summary(outcomes) + f"; errors in the review: {errors}" * bool(errors)
    cases = [
        (
            _status(each.status),
            each.case.name,
            size_text(each.case.bytes),
            " + ".join(each.places),
            f"{each.error:.0%}" if each.status == "ok" else "",
            str(each.case),
        )
        for each in outcomes
    ]
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{name}</title><style>{_STYLE}</style><h1>{name}</h1>",
        f"<p>{escape(folder.design.summary)}</p>",
        f'<p class="{"bad" if failures or errors else "good"}"><b>{escape(headline)}.</b></p>',
        _interface(folder),
        *(["<h2>Failures</h2>", *failures] if failures else []),
        f"<h2>Speed</h2>{_speed(speed)}",
        "<h2>Cases</h2><p>The error is the greatest, as a share of its bound.</p>",
        _table(("Result", "Case", "Size", "Ran on", "Error", "Values"), cases),
        "<h2>Review</h2>",
        _table((), [(_status(each.level), each.topic, each.message) for each in remarks]),
        "<h2>Timeline</h2>",
        "<p>An estimate for an NPU from the simulator's cost model, not a measurement. Blue "
        "computes, and orange moves data. "
        f"Point at a bar for its line.</p>{_timeline(timeline)}"
        if timeline
        else "<p>No case could be simulated.</p>",
        f"<p><small>Tileweave {tileweave.__version__}</small></p></html>",
    ]
    return "\n".join(parts) + "\n"
