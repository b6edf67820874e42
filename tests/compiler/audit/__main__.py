"""Removes each inserted pair of flags in turn, and counts what the simulator catches."""

import argparse
import collections
import concurrent.futures
import tempfile
from pathlib import Path

from audit.removal import Audit, audit_program


def examine(case, tries):
    with tempfile.TemporaryDirectory() as folder:
        if isinstance(case, int):
            audit = audit_program(case, Path(folder)).run(tries)
        else:
            audit = Audit(Path(case[0]), case[1:]).run(tries)
    for pair, *_ in audit.disputes:
        print(f"{case}: {audit.verdicts[pair.lines]}: {audit.lines[pair.wait.line].strip()}")
    return collections.Counter(audit.verdicts.values()), audit.compared


def main():
    parser = argparse.ArgumentParser(prog="python -m audit", description=__doc__)
    parser.add_argument("list", nargs="?", type=Path, help="lines of a .pto file and its flags")
    parser.add_argument("--programs", type=int, default=60, help="random ones, without a list")
    parser.add_argument("--tries", type=int, default=32, help="other inputs, and forced paths")
    options = parser.parse_args()
    cases = list(range(options.programs))
    if options.list:
        cases = [line.split() for line in options.list.read_text().splitlines() if line.strip()]
    with concurrent.futures.ProcessPoolExecutor() as pool:
        results = list(pool.map(examine, cases, [options.tries] * len(cases)))
    verdicts = sum((counts for counts, _ in results), collections.Counter())
    print(f"{verdicts.total()} pairs; both checkers judged {sum(n for _, n in results)} removals")
    for verdict, count in verdicts.most_common():
        print(f"{count:6} {count / verdicts.total():6.1%}  {verdict}")


if __name__ == "__main__":
    main()
