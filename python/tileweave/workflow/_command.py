"""The command line of `tileweave op`."""

from __future__ import annotations

import argparse
import contextlib
import importlib.util
import json
import os
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

_JSON_VERSION = 1
_VERBS = {
    "new": "Write a folder with a working operator to start from",
    "check": "Run the cases that the design implies, natively and in the simulator",
    "review": "Check types, signals, buffers and targets, and warn of slow patterns",
    "bench": "Measure it against the design's baselines",
    "tune": "Search the design's constants, and store the best that passes",
    "report": "Check, review and measure it, and write one HTML page",
    "package": "Write a pip-installable PyTorch operator, and a CMake project for Ascend",
}
_TEMPLATES = {
    "collective": "start from an operator that communicates",
    "fused": "start from a matmul that overlaps with a collective",
}


def _within(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"{text!r} must be an integer from {least} to {most}")
        return int(text)

    return parse


def _extent(text: str) -> tuple[str, int]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} must be like m=512")
    return name.strip(), _within(0, 1 << 31)(value.strip())


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "tileweave op", description="From an idea to a measured PyTorch operator."
    )
    verbs = parser.add_subparsers(dest="verb", required=True)
    for name, text in _VERBS.items():
        verb = verbs.add_parser(name, help=text, description=text, allow_abbrev=False)
        add = verb.add_argument
        add(
            "operator",
            metavar="NAME" if name == "new" else "NAME_OR_PATH",
            help="the folder to write"
            if name == "new"
            else "a folder, or an operator of the library",
        )
        add("--json", action="store_true", help="print one JSON object instead of text")
        if name == "new":
            kinds = verb.add_mutually_exclusive_group()
            for kind, text in _TEMPLATES.items():
                kinds.add_argument(
                    f"--{kind}", dest="template", action="store_const", const=kind, help=text
                )
            verb.set_defaults(template="local")
        if name in ("check", "report"):
            add("--full", action="store_true", help="run all cases, also the large ones")
            add(
                "--timeout",
                type=_within(1, 86400),
                default=10,
                metavar="SECONDS",
                help="when a wait counts as a hang; 10 by default, and more for large cases",
            )
        if name == "check":
            add("--case", action="append", default=[], metavar="NAME", help="run only this case")
            add("--list", action="store_true", help="only show the cases")
            add(
                "--trace",
                type=Path,
                metavar="FILE",
                help="write the first small case's estimated timeline, for Perfetto",
            )
        if name in ("bench", "tune", "report"):
            add(
                "--rounds",
                type=_within(1, 10000),
                default=21,
                metavar="N",
                help="of timing; 21 by default",
            )
        if name in ("bench", "tune"):
            add(
                "--extent",
                type=_extent,
                action="append",
                default=[],
                metavar="NAME=N",
                help="in the place of the design's",
            )
            add("--ranks", type=_within(1, 64), metavar="R", help="in the place of the design's")
        if name == "bench":
            add("--save", type=Path, metavar="FILE", help="keep this measurement")
            add("--against", type=Path, metavar="FILE", help="compare it with one that was kept")
        if name == "package":
            add("-o", "--output", type=Path, metavar="FOLDER", help="NAME-package by default")
        if name == "report":
            add("-o", "--output", type=Path, metavar="FILE", help="NAME.html by default")
            add("--no-bench", action="store_true", help="leave out the speed")
    return parser


def main(words: Sequence[str] | None = None) -> int:
    flags, stdout = _parser().parse_args(words), sys.stdout
    if missing := [name for name in ("numpy", "ml_dtypes") if not importlib.util.find_spec(name)]:
        sys.exit(f"tileweave op: error: it needs `pip install {' '.join(missing)}`")
    from tileweave.workflow import _verbs
    from tileweave.workflow._failures import Failure
    from tileweave.workflow._tables import InputError

    def say(text: str) -> None:
        if not flags.json:
            print(text, file=stdout, flush=True)

    # The ranks are then ended, and their files removed, as after Ctrl-C.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        # What the operator's own code prints must not spoil the JSON.
        with contextlib.redirect_stdout(sys.stderr):
            answer = getattr(_verbs, flags.verb)(flags, say)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stdout.fileno())
        return 1
    except (InputError, Failure, OSError, SyntaxError) as error:
        print(f"tileweave op: error: {error}", file=sys.stderr)
        answer = {"ok": False, "error": str(error)}
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    if flags.json:
        print(json.dumps({"version": _JSON_VERSION, **answer}))
    return 0 if answer["ok"] else 1
