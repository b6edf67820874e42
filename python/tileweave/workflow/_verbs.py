"""What each verb of the command does. It prints through `say`, and gives values for JSON."""

from __future__ import annotations

import dataclasses
import json
import shlex
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tileweave._files import write_atomically
from tileweave.workflow import (
    _bench,
    _cases,
    _check,
    _history,
    _new,
    _report,
    _review,
    _text,
    _tune,
)
from tileweave.workflow._cases import Case
from tileweave.workflow._failures import Failure
from tileweave.workflow._folder import Folder
from tileweave.workflow._tables import InputError
from tileweave.workflow.packaging import _project

Say = Callable[[str], None]
#: Its entry "ok" decides the exit status.
Answer = dict[str, Any]

# Further failures are mostly the same one, so they get a line each.
_DETAILED_FAILURES = 3


def new(flags: Namespace, say: Say) -> Answer:
    folder = Folder.find(str(_new.new(flags.operator, flags.template)))
    say(
        f"wrote {folder.given}/. Edit design.toml, reference.py and kernel.py, and then run\n  "
        f"{folder.command('check')}"
    )
    return {"ok": True, "folder": str(folder.path)}


def _run_cases(folder: Folder, cases: list[Case], timeout: float, say: Say) -> list[_check.Outcome]:
    outcomes: list[_check.Outcome] = []
    for outcome in _check.check(folder, cases, timeout):
        say(
            _text.of_outcome(
                folder, outcome, sum(bool(each.failure) for each in outcomes) < _DETAILED_FAILURES
            )
        )
        outcomes.append(outcome)
    say("\n".join([*_check.heap_notes(outcomes), _text.summary(outcomes)]))
    return outcomes


def check(flags: Namespace, say: Say) -> Answer:
    folder = Folder.find(flags.operator)
    cases = _check.select(folder, flags.full, flags.case)
    if flags.list:
        for case in cases:
            say(f"{case.name:<32}{_text.size_text(case.bytes):>10}  {case}")
        return {
            "ok": True,
            "cases": [
                {"name": case.name, "ranks": case.ranks, "bytes": case.bytes, "values": str(case)}
                for case in cases
            ],
        }
    outcomes = _run_cases(folder, cases, flags.timeout, say)
    if flags.trace:
        if (timeline := _check.timeline(folder, cases, flags.timeout)) is None:
            raise InputError(
                f"--trace needs a case of at most {_text.size_text(_cases.SIMULATED_BYTES)} that "
                "the simulator can run"
            )
        write_atomically(flags.trace, json.dumps(timeline))
    return {
        "ok": all(each.status == "ok" for each in outcomes),
        "cases": [_text.outcome_values(folder, each) for each in outcomes],
    }


def review(flags: Namespace, say: Say) -> Answer:
    remarks = _review.review(Folder.find(flags.operator))
    for remark in remarks:
        say(_text.of_remark(remark))
    return {
        "ok": all(each.level != "error" for each in remarks),
        "remarks": [dataclasses.asdict(each) for each in remarks],
    }


def bench(flags: Namespace, say: Say) -> Answer:
    folder = Folder.find(flags.operator)
    name, case = (
        folder.design.name,
        _cases.for_speed(folder.design, dict(flags.extent), flags.ranks),
    )
    earlier = flags.against and _history.load(flags.against, name, str(case), case.ranks)
    if flags.save:
        _history.check_target(flags.save, name)
    speed = _bench.bench(folder, case, flags.rounds)
    change = earlier and _history.compare(earlier, speed)
    say(
        "\n".join(
            [*_text.of_measurement(speed), *(_text.of_change(change, speed) if change else ())]
        )
    )
    if flags.save:
        _history.save(flags.save, name, speed)
    answer = {"ok": True, "meets_target": speed.ratio >= speed.target, **dataclasses.asdict(speed)}
    return answer | ({"against": dataclasses.asdict(change)} if change else {})


def tune(flags: Namespace, say: Say) -> Answer:
    folder, trials = Folder.find(flags.operator), []
    for trial in _tune.tune(
        folder, _cases.for_speed(folder.design, dict(flags.extent), flags.ranks), flags.rounds
    ):
        say(_text.of_trial(trial))
        trials.append(trial)
    if not any("stored_in" in trial for trial in trials):
        say("nothing that passes is clearly faster than the constants in use, so they stay")
    return {"ok": True, "trials": trials}


def report(flags: Namespace, say: Say) -> Answer:
    folder = Folder.find(flags.operator)
    path = flags.output or Path(f"{folder.design.name}.html")
    if path.is_dir() or not path.resolve().parent.is_dir():
        raise InputError(f"{path} must be a file in a folder that exists")
    cases = _check.select(folder, flags.full)
    outcomes, remarks = _run_cases(folder, cases, flags.timeout, say), _review.review(folder)
    passes = all(each.status == "ok" for each in outcomes)
    speed: _bench.Measurement | str = "--no-bench was given" if passes else "not all cases pass"
    is_sound = passes and all(each.level != "error" for each in remarks)
    if passes and not flags.no_bench:
        try:
            speed = _bench.bench(folder, _cases.for_speed(folder.design, {}, None), flags.rounds)
        except (Failure, InputError) as error:
            speed, is_sound = str(error), False
    for remark in (each for each in remarks if each.level in ("warning", "error")):
        say(_text.of_remark(remark))
    say(f"not measured: {speed}" if isinstance(speed, str) else speed.verdict())
    write_atomically(
        path,
        _report.page(
            folder, outcomes, remarks, speed, _check.timeline(folder, cases, flags.timeout)
        ),
    )
    say(f"wrote {path}")
    return {"ok": is_sound, "file": str(path)}


def package(flags: Namespace, say: Say) -> Answer:
    folder = Folder.find(flags.operator)
    path = flags.output or Path(f"{folder.design.name}-package")
    made = _project.write(folder, path)
    say(f"wrote {path}/. After\n  pip install {shlex.quote(str(path.absolute()))}")
    say(f"`import {made.module}` defines torch.ops.{made.operator}")
    for arch, kernels in made.ascend.items():
        say(f"{path}/ascend has {', '.join(kernels)} for {arch}, which has not run on an NPU")
    return {"ok": True, "folder": str(path.resolve()), **dataclasses.asdict(made)}
