"""Kernels of a few words each, and what the simulator finds in them."""

import re

import numpy as np

from tileweave import sim

HEAD = """
!t = !pto.tile_buf<vec, 8x16xf32>
!d = !pto.tile_buf<vec, 8x16xf32, valid=?x?>
!v = !pto.tensor_view<8x16xf32>
!s = !pto.tensor_view<1xi32>
!w = !pto.partition_tensor_view<8x16xf32>
"""
PROLOGUE = """
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %c16 = arith.constant 16 : index
  %one = arith.constant 1.0 : f32
  %in = pto.make_tensor_view %x, shape = [%c8, %c16], strides = [%c16, %c1] : !v
  %out = pto.make_tensor_view %y, shape = [%c8, %c16], strides = [%c16, %c1] : !v
"""
WORDS = {
    "LOAD": "pto.tload ins(%in : !v) outs(%t : !t)",
    "ADD": "pto.tadds ins(%t, %one : !t, f32) outs(%t : !t)",
    "STORE": "pto.tstore ins(%t : !t) outs(%out : !v)",
    "READ": "pto.tload ins(%out : !v) outs(%t : !t)",
    "PUT": "pto.comm.tput(%out, %in, buf(%t) : !v, !v, !t)",
    "GET": "pto.comm.tget(%in, %out, buf(%t) : !v, !v, !t)",
    "TILE": "%t = pto.alloc_tile : !t",
}
X = np.arange(128, dtype=np.float32).reshape(8, 16)
LOOP = "scf.for %i = %c0 to %n step %c1 {"
STRAIGHT = "LOAD; MTE2>V; ADD; V>MTE3; STORE"


def expand(body):
    """`A>B` is a set and a wait, and `A>B+` and `A>B-` one of them."""
    lines = []
    for line in (part.strip() for part in re.split(r"[;\n]", body)):
        if flag := re.fullmatch(r"(\w+)>(\w+)([+-]?)", line):
            verbs = {"": ["set", "wait"], "+": ["set"], "-": ["wait"]}[flag[3]]
            lines += [
                f"pto.{v}_flag[<PIPE_{flag[1]}>, <PIPE_{flag[2]}>, <EVENT_ID0>]" for v in verbs
            ]
        else:
            lines.append(WORDS.get(line, line))
    return "\n".join(lines)


def function(body, name="kernel", kind="vector"):
    return (
        f"func.func @{name}(%x: !pto.ptr<f32>, %y: !pto.ptr<f32>, %n: index, "
        f"%slots: !pto.ptr<f32>) attributes {{pto.kernel_kind = #pto.kernel_kind<{kind}>}} "
        f"{{{PROLOGUE}{expand(body)}\nreturn\n}}\n"
    )


def simulate(folder, text, n=0, x=X, **options):
    path = folder / "kernel.pto"
    path.write_text(text)
    result = sim.run(path, [x, np.zeros_like(X), n], **options)
    lines = text.splitlines()
    return result, [
        (f.kind, re.search(r"pto\.[\w.]+|scf\.\w+", lines[f.line - 1])[0]) for f in result.findings
    ]


def findings(folder, body, **options):
    return simulate(folder, HEAD + function(body), **options)[1]
