"""The pictures of a report, as inline SVG."""

from __future__ import annotations

import statistics
from collections.abc import Mapping
from html import escape
from typing import Any

_WIDTH, _LABELS, _ROW = 960, 290, 24
_MOST_TRACKS, _MOST_SPANS = 32, 4000


def _svg(title: str, width: float, height: float, parts: list[str]) -> str:
    return (
        f'<div class="chart"><svg role="img" aria-label="{escape(title)}" width="{width}" '
        f'viewBox="0 0 {width} {height}">{"".join(parts)}</svg></div>'
    )


def _text(x: float, y: float, text: str, anchor: str = "start") -> str:
    return f'<text x="{x:.1f}" y="{y + 16:.1f}" text-anchor="{anchor}">{escape(text)}</text>'


def _box(x: float, y: float, width: float, kind: str, tip: str) -> str:
    return (
        f'<rect class="{kind}" x="{x:.1f}" y="{y + 3}" width="{max(width, 0.6):.1f}" '
        f'height="{_ROW - 6}"><title>{escape(tip)}</title></rect>'
    )


def speed(samples: Mapping[str, list[float]]) -> str:
    """A bar for each median, and a dot for each round. The first is the operator's."""
    medians = {name: statistics.median(each) for name, each in samples.items()}
    longest = min(max(medians.values()), 4 * sorted(medians.values())[1]) * 1.15
    room, parts = _WIDTH - _LABELS - 130, []
    for row, (name, median) in enumerate(medians.items()):
        y, shown = row * _ROW, f"{1e3 * median:.3g} ms" + ", cut off" * (median > longest)
        parts += [
            _text(_LABELS - 8, y, name, "end"),
            _box(_LABELS, y, room * min(median / longest, 1), "other" if row else "compute", shown),
            _text(_LABELS + room + 8, y, shown),
            *(
                f'<circle cx="{_LABELS + room * each / longest:.1f}" cy="{y + _ROW / 2}" r="1.6"/>'
                for each in samples[name]
                if each <= longest
            ),
        ]
    return _svg("Time of each variant", _WIDTH, len(medians) * _ROW, parts)


def shares(seconds: Mapping[str, float]) -> str:
    room, total, parts = _WIDTH - _LABELS - 130, sum(seconds.values()), []
    for row, (name, own) in enumerate(seconds.items()):
        y, shown = row * _ROW, f"{1e3 * own:.3g} ms, {own / total:.0%}"
        parts += [
            _text(_LABELS - 8, y, name, "end"),
            _box(_LABELS, y, room * own / total, "compute", shown),
            _text(_LABELS + room + 8, y, shown),
        ]
    return _svg("Time in each phase", _WIDTH, len(seconds) * _ROW, parts)


def timeline(trace: Mapping[str, Any]) -> str:
    events = trace["traceEvents"]
    names = {
        (each["pid"], each["tid"]): each["args"]["name"]
        for each in events
        if each["name"] == "thread_name"
    }
    rows = {track: row for row, track in enumerate(list(names)[:_MOST_TRACKS])}
    spans = sorted(
        (each for each in events if each["ph"] == "X" and (each["pid"], each["tid"]) in rows),
        key=lambda each: each["ts"],
    )
    shown = spans[:_MOST_SPANS]
    end = max((each["ts"] + each["dur"] for each in shown), default=1)
    scale = (_WIDTH - _LABELS - 4) / end
    parts = [_text(_LABELS - 8, row * _ROW, names[track], "end") for track, row in rows.items()]
    parts += [
        _box(
            _LABELS + each["ts"] * scale,
            rows[each["pid"], each["tid"]] * _ROW,
            each["dur"] * scale,
            "compute" if each["cat"] == "compute" else "transfer",
            f"{each['name']}, line {each['args']['line']}, {each['dur']:.2f} µs",
        )
        for each in shown
    ]
    left_out = ", where the picture ends" * (
        len(shown) < len(spans)
    ) + f"; {len(rows)} of {len(names)} pipes" * (len(rows) < len(names))
    parts += [
        _text(_LABELS, len(rows) * _ROW, "0"),
        _text(_WIDTH - 4, len(rows) * _ROW, f"{end:.3g} µs{left_out}", "end"),
    ]
    return _svg("Estimated timeline of the pipes", _WIDTH, (len(rows) + 1) * _ROW, parts)


def wrong_elements(shares: list[list[float]]) -> str:
    side = 8
    parts = [
        f'<rect class="{"wrong" if share else "other"}" x="{x * side}" y="{y * side}" '
        f'width="{side - 1}" height="{side - 1}" opacity="{0.3 + 0.7 * share:.2f}"/>'
        for y, row in enumerate(shares)
        for x, share in enumerate(row)
    ]
    return _svg("Where the output is wrong", len(shares[0]) * side, len(shares) * side, parts)
