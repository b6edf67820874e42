# ruff: noqa: F821
"""ctest runs these. By hand: lit -v -Dbuild=build/dev tests/compiler/lit"""

import os
from pathlib import Path

import lit.formats

build = Path(lit_config.params["build"]).resolve()
tools = lit_config.params.get("tools", "/usr/lib/llvm-19/bin")

config.name = "compiler"
config.test_format = lit.formats.ShTest()
config.suffixes = [".pto", ".mlir"]
config.test_exec_root = f"{build}/lit"
config.environment["PATH"] = os.pathsep.join([f"{build}/bin", tools, config.environment["PATH"]])
config.substitutions += [
    ("%diagnose", "tileweave-opt %s -o /dev/null --split-input-file --verify-diagnostics"),
    ("%opt", "tileweave-opt %s --split-input-file"),
    ("%compile", "tileweave-compiler compile %s"),
]
