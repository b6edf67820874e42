#!/usr/bin/env bash
# Makes the inputs, builds and runs the kernel, and compares its outputs with the simulator's.
set -euo pipefail
cd "$(dirname "$0")"

mode=@run_mode@
if [[ $# == 2 && $1 == --run-mode && $2 =~ ^(npu|cpu)$ ]]; then
  mode=$2
elif [[ $# != 0 ]]; then
  echo "usage: [PTO_ISA=CHECKOUT] run.sh [--run-mode npu|cpu]" >&2
  exit 2
fi
# pto-isa's CPU mode needs a recent Clang.
[[ $mode == npu ]] || export CXX=${CXX:-clang++-19}

python3 generate.py
cmake -B "build/$mode" -DRUN_MODE="$mode" -DPTO_ISA="${PTO_ISA:-}" --log-level=WARNING
cmake --build "build/$mode"
"build/$mode/testcase"
python3 compare.py
