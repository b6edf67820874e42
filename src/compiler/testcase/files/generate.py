"""Writes each argument's input, which repeats its pattern, and removes earlier outputs."""

import json
from pathlib import Path

case = json.loads(Path("case.json").read_text())
for position, argument in enumerate(case["arguments"]):
    for rank in range(case["ranks"] if "bytes" in argument else 0):
        pattern, size = Path(f"pattern_{position}_{rank}.bin").read_bytes(), argument["bytes"]
        repeats = -(-size // max(len(pattern), 1))
        Path(f"input_{position}_{rank}.bin").write_bytes((pattern * repeats)[:size])
        Path(f"output_{position}_{rank}.bin").unlink(missing_ok=True)
