"""Runs clang-tidy on all C++ code, one target at a time, since most of its time goes to headers."""

import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from tileweave.torch._adapter import compile_flags

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build/dev"

# MLIR's headers take half a minute each time, so targets whose private names do not clash share it.
SHARED = {
    f"tileweave_{target}": f"tileweave_{group.split()[0]}"
    for group in (
        "compiler_ir compiler_support compiler_ascend compiler_from_pto",
        "compiler_passes compiler_to_pto opt",
        "compiler_sim compiler_testcase",
        "compiler_vpto compiler_to_vpto compiler_driver compiler",
        "compiler_tile compiler_to_linalg compiler_cpu codegen",
    )
    for target in group.split()
}


@dataclass
class Unit:
    flags: list[str]
    sources: list[Path] = field(default_factory=list)


def find_units() -> dict[str, Unit]:
    includes = [f"-I{ROOT / 'include'}", f"-I{ROOT / 'src'}"]
    warnings = ["-Wall", "-Wextra", "-Wshadow"]
    adapter = sorted(ROOT.glob("src/torch/*.cc"))
    units = {"torch": Unit([*compile_flags(), *includes, *warnings], adapter)}
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        *flags, _, output, _, source = shlex.split(entry["command"])[1:]
        target = output.split("CMakeFiles/")[1].split(".dir/")[0]
        # Highway includes these again by name.
        name = Path(source).stem if "/kernels/" in source else SHARED.get(target, target)
        joined = (
            re.findall(r'#include "(.*)"', Path(source).read_text()) if "/Unity/" in source else []
        )
        unit = units.setdefault(name, Unit(flags))
        unit.flags += [x for x in flags if x.startswith(("-I", "-D")) and x not in unit.flags]
        unit.flags += [f"-isystem{BUILD / 'generated'}"] * (target in SHARED)
        unit.sources.extend(map(Path, joined or [source]))
    return units


def check(name: str, unit: Unit) -> bool:
    # The path analysis looks into included sources only if the file has such a name.
    whole = BUILD / f"UnifiedSource-{name}.cc"
    whole.write_text("".join(f'#include "{source}"\n' for source in unit.sources))
    options = ["--quiet", f"--config-file={ROOT / '.clang-tidy'}"]
    if unit.sources[0].is_relative_to(ROOT / "tests"):
        # It takes minutes on GoogleTest's macros, and the tests run under sanitizers anyway.
        options.append("--checks=-clang-analyzer-*")
    elif unit.sources[0].is_relative_to(ROOT / "src/compiler"):
        # All its findings lie in MLIR's headers, whose lambdas and handles it cannot follow.
        options.append("--checks=-clang-analyzer-*")
    command = ["clang-tidy-19", *options, str(whole), "--", *unit.flags]
    result = subprocess.run(command, capture_output=True, text=True, cwd=BUILD, check=False)
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
    return result.returncode == 0


def main() -> None:
    units = {name: unit for name, unit in find_units().items() if name in (sys.argv[1:] or [name])}
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        passed = list(pool.map(check, units, units.values()))
    sys.exit(0 if passed and all(passed) else 1)


if __name__ == "__main__":
    main()
