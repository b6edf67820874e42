"""Measures each operator of the library, and rewrites the table in docs/library.md."""

from __future__ import annotations

import argparse
import ast
import json
import re
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

import tileweave
from tileweave._files import write_atomically
from tileweave.workflow._folder import Folder

LIBRARY = Path(tileweave.__file__).with_name("operators")
PAGE = Path(__file__).resolve().parents[1] / "docs/library.md"
TABLE = re.compile(r"(?<=<!-- bench/library.py -->\n).*?(?=<!-- end -->)", re.S)


def run(verb: str, name: str) -> dict[str, Any]:
    command = [f"{sys.prefix}/bin/tileweave", "op", verb, str(LIBRARY / name), "--json"]
    answer: dict[str, Any] = json.loads(
        subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    )
    return answer


def lines_of(path: Path) -> int:
    """As formatted, without imports, comments, docstrings and empty lines."""
    text = path.read_text()
    left_out = {
        line
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.Import | ast.ImportFrom)
        or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))
        for line in range(node.lineno, (node.end_lineno or 0) + 1)
    }
    return sum(
        bool(re.match(r"\s*[^#\s]", line))
        for number, line in enumerate(text.splitlines(), 1)
        if number not in left_out
    )


def row(name: str, speed: dict[str, Any]) -> str:
    left_out = ("reference", "baseline", "gradient")
    files = [path for path in (LIBRARY / name).glob("*.py") if path.stem not in left_out]
    host = sum(lines_of(path) for path in files if path.stem in ("__init__", "launch"))
    design = Folder.find(str(LIBRARY / name)).design
    # A review fails unless it emits for each target that it declares.
    run("review", name)
    targets = [{"a3": "A2/A3", "a5": "A5"}[arch] for arch in design.targets]
    cells = [
        f"`{name}`",
        f"{sum(map(lines_of, files)) - host} + {host}",
        " ".join(f"{key}={value}" for key, value in design.speed.extents.items()),
        f"{1e3 * statistics.median(speed['samples'][name]):.3g}",
        speed["baseline"],
        f"{speed['ratio']:.2f}",
        ", ".join(targets) or "No",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only these; the others keep their rows")
    chosen = parser.parse_args().names
    earlier = {x[1]: x[0] for x in re.finditer(r"^\| `(\w+)` \| \d.*", PAGE.read_text(), re.M)}
    rows = [
        "| Operator | Lines | Size | ms | Best PyTorch | Times its speed | Emits for |",
        "|---|---:|---|---:|---|---:|---|",
    ]
    ratios = []
    for name in sorted(path.parent.name for path in LIBRARY.glob("*/design.toml")):
        is_kept = chosen and name not in chosen
        rows.append(earlier[name] if is_kept else row(name, run("bench", name)))
        ratios.append(float(rows[-1].split("|")[6]))
        print(rows[-1], flush=True)
    rows.append(f"| Geometric mean | | | | | {statistics.geometric_mean(ratios):.2f} | |")
    print(rows[-1])
    write_atomically(PAGE, TABLE.sub(lambda _: "\n" + "\n".join(rows) + "\n\n", PAGE.read_text()))


if __name__ == "__main__":
    main()
