"""Compiles emitted C++ against the declarations in stand_in/."""

import os
import subprocess
from pathlib import Path

STAND_IN = Path(__file__).with_name("stand_in")


def errors_in(cpp):
    """What the C++ compiler says, with the code of both kinds of core."""
    macros = ["-D__DAV_CUBE__", "-D__DAV_VEC__"]
    macros += ["-DPTO_NPU_ARCH_A5"] * ("A5" in cpp.partition("\n")[0])
    flags = ["-std=c++20", "-fsyntax-only", "-fmax-errors=3", f"-I{STAND_IN}", *macros]
    command = [os.environ.get("CXX", "c++"), *flags, "-xc++", "-"]
    result = subprocess.run(command, input=cpp, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0 or result.stderr
    return result.stderr
