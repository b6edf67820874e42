"""Plants errors in a copy of the library, and counts those that `tileweave op check` catches.

python tests/workflow/planted_errors.py [--seed N] [--each N] [NAME...]
"""

import argparse
import collections
import contextlib
import os
import shutil
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import mutants
from equivalent_mutants import EQUIVALENT
from tileweave.workflow import _cases, _check
from tileweave.workflow._folder import LIBRARY, Folder

# A slow machine must not pass for a hang that is caught.
_TIMEOUT = 60


@contextlib.contextmanager
def copy_of_library():
    with tempfile.TemporaryDirectory() as temporary:
        root = Path(temporary) / "planted"
        shutil.copytree(LIBRARY, root, ignore=shutil.ignore_patterns("__pycache__"))
        for path in root.rglob("*.py"):
            path.write_text(path.read_text().replace("tileweave.operators", root.name))
        (root / "__init__.py").write_text("")
        paths = os.pathsep.join([temporary, *sys.path])
        with patch.dict(os.environ, PYTHONPATH=paths, PYTHONDONTWRITEBYTECODE="1"):
            yield root


class _Copy(Folder):
    """Its processes load the copy, but the reference is the library's own."""

    def module(self, name):
        return Folder.find(self.design.name).module(name)


def first_failure(root, names):
    """The likeliest default cases come first, and the simulator last, unless ranks may hang."""
    folders = [_Copy(name, root / name, Folder.find(name).design) for name in names]
    for simulates in (False, True):
        for folder in folders:
            cases = sorted(
                _check.select(folder, full=False),
                key=lambda case: ("f32" not in case.name, case.bytes > _cases.SIMULATED_BYTES),
            )
            if folder.design.ranks:
                cases = cases if simulates else []
            elif simulates:
                cases = [case for case in cases if case.bytes <= _cases.SIMULATED_BYTES]
            outcomes = _check.check(folder, cases, _TIMEOUT, None if simulates else {})
            with contextlib.closing(outcomes):
                for outcome in outcomes if cases else ():
                    if outcome.failure:
                        return outcome
    return None


def verdict(root, mutant):
    """The class of the failure, or "missed", and a line about it."""
    path = root / mutant.file
    clean = path.read_text()
    path.write_text(mutant.planted_in(clean))
    try:
        outcome = first_failure(root, mutants.FILES[mutant.file])
    finally:
        path.write_text(clean)
    if outcome is None:
        return "missed", ""
    return outcome.status, f"{outcome.case.name}: {outcome.failure.message.splitlines()[0]:.150}"


def plant(each, seed=0, judge=verdict):
    """Counts verdicts. An error that changes no result, or does not compile, yields to the next."""
    counts = collections.Counter()
    draws = {kind: mutants.draw(kind, seed) for kind in mutants.KINDS}
    with copy_of_library() as root:
        for drawn in list(draws.values()) * each:
            for mutant in drawn:
                known = EQUIVALENT.get(mutant.name)
                status, detail = ("equivalent", known) if known else judge(root, mutant)
                print(f"{status:<11}{mutant}\n{'':<11}{detail}".rstrip(), flush=True)
                counts[status] += 1
                if status not in ("equivalent", "build"):
                    break
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--each", type=int, default=20, help="errors of each of the 10 kinds")
    parser.add_argument("names", nargs="*", metavar="NAME", help="plant only these")
    flags = parser.parse_args()
    if not flags.names:
        print(dict(plant(flags.each, flags.seed)))
    with copy_of_library() as root:
        for mutant in (each for kind in mutants.KINDS for each in mutants.draw(kind, 0)):
            if mutant.name in flags.names:
                print(mutant, *verdict(root, mutant), sep="\n  ")


if __name__ == "__main__":
    main()
