"""Measures how far the tile compiler stands in for PTOAS, on the test files of its checkout."""

from __future__ import annotations

import argparse
import collections
import json
import os
import re
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

COMMAND = os.environ.get("TILEWEAVE", f"{sys.prefix}/bin/tileweave")
VPTO = ["--pto-arch=a5", "--pto-backend=vpto", "--emit-vpto"]
# With these a later pass of PTOAS gives up on a file that is valid.
ITS_LIMITS = re.compile(r"VMI-[A-Z-]+|VMI\{\{|NoMatchingTemplate|not supported by the VPTO|fatobj")


class Outcome(NamedTuple):
    name: str
    verdict: str
    cause: str = ""
    figures: tuple[float, ...] = ()


def run(*words: Any, cwd: Path | None = None, **variables: str) -> subprocess.CompletedProcess[str]:
    path = f"{sys.prefix}/bin:{os.environ['PATH']}"
    return subprocess.run(
        list(map(str, words)),
        cwd=cwd,
        env=os.environ | {"PATH": path} | variables,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=600,
    )


def first_error(text: str, kind: str = "error") -> str:
    found = re.search(rf"{kind}: (.*)", text)
    return found[1] if found else text.strip()[-200:]


def report(
    title: str, work: Callable[[Any], Outcome], items: Iterable[Any], is_verbose: bool
) -> list[Outcome]:
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        outcomes = list(pool.map(work, items))
    print(f"{title}: {len(outcomes)}")
    for verdict, count in collections.Counter(x.verdict for x in outcomes).most_common():
        print(f"  {count:4} {verdict} ({count / len(outcomes):.1%})")
        own = [x for x in outcomes if x.verdict == verdict and x.cause]
        causes = collections.Counter(re.sub(r"\d+|%\w+", "_", x.cause)[:90] for x in own)
        lines = [f"{x.name}: {x.cause}" for x in own]
        for line in (
            lines if is_verbose else [f"{n:3} {cause}" for cause, n in causes.most_common()]
        ):
            print(f"       {line}", flush=True)
    return outcomes


def without_simt(paths: Iterable[Path]) -> list[Path]:
    return sorted(path for path in paths if "simt" not in path.read_text(errors="replace").lower())


def run_case(checkout: Path, lowers: bool, kernel: Path) -> Outcome:
    """Its own host program runs, on a runtime whose launches go to the simulator."""
    case, name = kernel.parent, str(kernel.parent.relative_to(checkout / "test/vpto/cases"))
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        (folder / "acl").mkdir()
        (folder / "acl/acl.h").touch()
        launch = (case / "launch.cpp").read_text("utf-8-sig").replace("[aicore]", "")
        launch = re.sub(r"(\w+)\s*<<<([^,]*),[^>]*>>>", r'Simulated{"\1", int(\2)}', launch)
        (folder / "host.cpp").write_text(launch + "\n" + (case / "main.cpp").read_text("utf-8-sig"))
        headers = ["-I.", f"-I{case}", f"-I{checkout}/test/vpto/npu_validation/common"]
        headers += ["-include", str(Path(__file__).resolve().with_name("ptoas_acl.h"))]
        for step in (
            ["c++", "-w", "-fpermissive", *headers, "host.cpp", "-o", "host"],
            [sys.executable, case / "golden.py"],
        ):
            if (result := run(*step, cwd=folder)).returncode != 0:
                return Outcome(name, "cannot be set up", first_error(result.stderr))
        if lowers:
            made = run(
                COMMAND,
                "compile",
                kernel,
                *VPTO,
                "--enable-insert-sync=false",
                "-o",
                folder / "low.pto",
            )
            if made.returncode != 0:
                return Outcome(name, "not lowered", first_error(made.stderr))
        simulate = [COMMAND, "sim", "low.pto" if lowers else str(kernel), "--pto-arch=a5", "--json"]
        run("./host", cwd=folder, SIMULATE=shlex.join(simulate))
        runs = [json.loads(line) for line in (folder / "simulated.jsonl").read_text().splitlines()]
        errors = [
            x["message"] for each in runs for x in each["diagnostics"] if x["severity"] == "error"
        ]
        is_right = all(each["finished"] for each in runs)
        is_right &= (
            run(sys.executable, case / "compare.py", cwd=folder, COMPARE_STRICT="1").returncode == 0
        )
    verdict = ("right" if is_right else "not right") + ", with a finding or a refusal" * bool(
        errors
    )
    return Outcome(name, verdict, "".join(errors[:1]) or "no finding" * (not is_right))


class Trial(NamedTuple):
    name: str
    text: str
    flags: list[str]
    is_valid: bool


def trials_of(path: Path) -> Iterator[Trial]:
    """For each part of the file, what the first of its commands on that part does."""
    text = path.read_text(errors="replace")
    named = re.split(r"^//--- (\S+)\n", text, flags=re.M)
    parts = {"%s": text} | {f"%t/{x}": y for x, y in zip(named[1::2], named[2::2], strict=True)}
    for line in re.findall(r"RUN: *(.*)", re.sub(r"\\\n// RUN:", " ", text)):
        found = re.search(r"(not )?(ptoas|pto-test-opt) ([^|>;&]*)", line)
        words = found[3].split() if found else []
        part = next((word for word in words if word in parts), None)
        if not found or not part:
            continue
        own, flags = parts.pop(part), ["--pto-arch=a5", "--emit-pto-ir"]
        if found[2] == "ptoas":
            given = re.sub(
                r"-o \S+|%s|%t/\S+|\b2$|\)", "", found[3].replace("-llvm-ir", "")
            ).split()
            is_vpto = "--pto-backend=vpto" in given or 'pto.backend = "vpto"' in own
            flags = given + ["--emit-pto-ir"] * (is_vpto and not any("-emit-" in x for x in given))
        if found[1] and ITS_LIMITS.search(text):
            continue
        pieces = own.split("// -----") if "split-input-file" in line else [own]
        if found[1] and len(pieces) > 1:
            pieces = [piece for piece in pieces if re.search("func.func|module", piece)]
        for index, piece in enumerate(pieces):
            is_valid = not found[1] and "expected-error" not in piece
            yield Trial(f"{path.name} {part[3:] or index}", piece, flags, is_valid)


def try_file(trial: Trial) -> Outcome:
    with tempfile.NamedTemporaryFile("w", suffix=".pto") as file:
        print(trial.text, file=file, flush=True)
        start = time.perf_counter()
        result = run(COMMAND, "ptoas", file.name, *trial.flags, "-o", os.devnull)
    if result.returncode not in (0, 1) or time.perf_counter() - start > 10:
        return Outcome(trial.name, "crashed, or took over 10 s", result.stderr[-200:] or "?")
    expected = re.findall(r"(?:error:|expected-error\S*|' op) *(.*)", trial.text) or ["?"]
    if result.returncode == 0:
        return Outcome(trial.name, "accepted", "" if trial.is_valid else expected[0])
    return Outcome(trial.name, "rejected", first_error(result.stderr) if trial.is_valid else "")


def name_of(line: list[str]) -> str:
    return "/".join(Path(line[0]).parts[-3:]).replace("/kernels", "")


def on_its_case(work: Callable[[list[str], Path], Outcome], line: list[str]) -> Outcome:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary, "case")
        if (made := run(COMMAND, "compile", *line, "--emit-testcase", folder)).returncode != 0:
            return Outcome(name_of(line), "has no test case", first_error(made.stderr))
        if "changes no memory" in made.stderr:
            return Outcome(
                name_of(line), "has no test case", "with made-up arguments it writes nothing"
            )
        return work(line, folder)


def differs(command: list[str], folder: Path) -> tuple[str, str] | None:
    """On the inputs of a test case, and by its comparison."""
    run(sys.executable, "generate.py", cwd=folder)
    words = []
    for at, each in enumerate(json.loads((folder / "case.json").read_text())["arguments"]):
        words += [f"--arg={at}={each.get('value', f'input_{at}_0.bin')}"]
        words += [f"--out={at}=output_{at}_0.bin"] * ("bytes" in each)
    if (result := run(COMMAND, *command, *words, cwd=folder)).returncode != 0:
        return "is refused, or has a finding", first_error(result.stderr)
    if (compared := run(sys.executable, "compare.py", cwd=folder)).returncode != 0:
        return "has other values", compared.stdout.splitlines()[0]
    return None


def run_natively(line: list[str], folder: Path) -> Outcome:
    if fault := differs(["run", *line], folder):
        return Outcome(name_of(line), *fault)
    if (linalg := run(COMMAND, "compile", *line, "--emit-linalg")).returncode != 0:
        return Outcome(
            name_of(line), "has the same values, but no linalg", first_error(linalg.stderr)
        )
    return Outcome(name_of(line), "has the same values")


def run_lowered(line: list[str], folder: Path) -> Outcome:
    name = name_of(line)
    plain = run(COMMAND, "compile", *line, *VPTO, "--vpto-scheduler=off")
    fused = run(COMMAND, "compile", *line, *VPTO, "--enable-op-fusion", "--vpto-scheduler-trace")
    if fused.returncode != 0:
        return Outcome(name, "is refused", first_error(fused.stderr))
    (folder / "low.pto").write_text(fused.stdout)
    if fault := differs(["sim", "low.pto", "--pto-level=level3", "--max-steps=1000000000"], folder):
        return Outcome(name, *fault)
    if "stays at the tile level" in fused.stderr:
        return Outcome(
            name,
            "has the same values, but is lowered in part",
            first_error(fused.stderr, "warning"),
        )
    moves = [
        len(re.findall(rf"pto\.{op} ", x.stdout)) for op in ("vlds", "vsts") for x in (plain, fused)
    ]
    cycles = re.findall(r"(\d+) modelled cycles, then (\d+)", fused.stderr)[0]
    return Outcome(name, "has the same values", "", (*moves, *map(int, cycles)))


def print_gains(outcomes: list[Outcome]) -> None:
    figures = [x.figures for x in outcomes if x.figures]
    for at, what in enumerate(("loads by fusion", "stores by fusion", "cycles by scheduling")):
        pairs = [each[2 * at : 2 * at + 2] for each in figures]
        before, after = map(sum, zip(*pairs, strict=True))
        usual = statistics.median(1 - y / x for x, y in pairs if x)
        worse = sum(y > x for x, y in pairs)
        print(f"  {what}: {before} to {after}; {usual:.0%} in the median; {worse} get worse")


def run_testcase(isa: Path, line: list[str], folder: Path) -> Outcome:
    name = name_of(line)
    result = run("timeout", 300, folder / "run.sh", "--run-mode", "cpu", PTO_ISA=str(isa))
    if result.returncode == 0:
        return Outcome(name, "passed")
    return Outcome(
        name,
        "failed",
        (re.findall("argument .*", result.stdout) or [first_error(result.stderr)])[0],
    )


def model_kernels(checkout: Path) -> list[list[str]]:
    """What PyPTO has generated. A file that has its addresses is at level 3."""
    paths = sorted(
        x
        for model in ("Deepseek*", "Qwen*")
        for x in checkout.glob(f"test/samples/{model}/**/*.pto")
    )
    return [
        [
            str(path),
            *["--pto-level=level3"] * bool(re.search(r"alloc_tile +addr", path.read_text())),
        ]
        for path in paths
    ]


def is_for_a5_vectors(line: list[str]) -> bool:
    text = Path(line[0]).read_text()
    return 'target_arch = "a5"' in text and not re.search(r"(loc=|tile_buf<)(mat|left|acc)", text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parts = ["cases", "vmi", "files", "lowered", "native", "testcases"]
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--pto-isa", type=Path, help="a checkout, without which no test case runs")
    parser.add_argument("--match", default="", help="only the files whose path has this")
    parser.add_argument("--verbose", action="store_true", help="name each file that falls short")
    flags = parser.parse_args()
    checkout, show = flags.checkout.resolve(), partial(report, is_verbose=flags.verbose)
    if not (checkout / "test/vpto/cases").is_dir() or not shutil.which(COMMAND):
        parser.error(f"it needs {checkout}/test/vpto/cases, and {COMMAND}")

    def files(pattern: str) -> list[Path]:
        return without_simt(x for x in checkout.glob(pattern) if re.search(flags.match, str(x)))

    if "cases" in flags.only:
        show("cases", partial(run_case, checkout, False), files("test/vpto/cases/**/kernel.pto"))
    if "vmi" in flags.only:
        show(
            "cases of VMI, lowered",
            partial(run_case, checkout, True),
            files("test/vpto/cases/vmi_new/**/kernel.pto"),
        )
    for folder in ("pto", "vpto", "vmi_new", "tile_fusion") if "files" in flags.only else ():
        trials = [each for path in files(f"test/lit/{folder}/**/*.pto") for each in trials_of(path)]
        for is_valid in (True, False):
            title = f"lit/{folder}, which PTOAS {'accepts' if is_valid else 'rejects'}"
            show(title, try_file, [each for each in trials if each.is_valid == is_valid])
    kernels = [line for line in model_kernels(checkout) if re.search(flags.match, line[0])]
    if "lowered" in flags.only:
        print_gains(
            show(
                "A5 vector kernels",
                partial(on_its_case, run_lowered),
                filter(is_for_a5_vectors, kernels),
            )
        )
    if "native" in flags.only:
        show("model kernels, run natively", partial(on_its_case, run_natively), kernels)
    if "testcases" in flags.only and flags.pto_isa:
        spread = kernels[:: max(len(kernels) // 75, 1)]
        show(
            "test cases",
            partial(on_its_case, partial(run_testcase, flags.pto_isa.resolve())),
            spread,
        )


if __name__ == "__main__":
    main()
