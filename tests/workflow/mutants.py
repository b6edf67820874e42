"""Draws errors to plant in the library's kernels. Nothing here knows whether one gets caught.

Each kind of error has a rule that finds its places in the functions of the kernels' files, but for
their assertions and parameters. Within a kind the files take turns, and within a file
a hash of the seed and the error decides, so that an edit elsewhere leaves the draw alone.
"""

import ast
import collections
import hashlib
import itertools
from dataclasses import dataclass

from tileweave.workflow._folder import LIBRARY

#: Each file, and the operators whose checks reach it.
FILES = {
    **{f"{path.parent.name}/kernel.py": [path.parent.name] for path in LIBRARY.glob("*/kernel.py")},
    "_fp8_attention.py": ["flash_attn_fp8_fullquant", "quant_block_sparse_attn"],
    "helpers/blocks.py": [
        "kv_compress_epilog",
        "indexer_prologue_k",
        "mixed_quant_sparse_flash_mla",
    ],
    "helpers/rotary.py": ["attn_prologue", "fused_norm_rope_attn_rope_cast_fwd"],
    "helpers/selection.py": ["quant_lightning_indexer", "stem_indexer"],
    "helpers/softmax.py": ["flash_attn", "sparse_flash_attention"],
    "_mx.py": ["quant_matmul_mx", "matmul_mix_quant"],
    "_tiles.py": ["matmul"],
    "dynamic_mx_quant_sr/philox.py": ["dynamic_mx_quant_sr"],
    "voxel_conv/winograd.py": ["voxel_conv"],
}
_OPERATORS = {
    ast.Add: "-",
    ast.Sub: "+",
    ast.Mult: "+",
    ast.Div: "*",
    ast.FloorDiv: "%",
    ast.Mod: "//",
    ast.BitAnd: "|",
    ast.BitOr: "&",
    ast.BitXor: "|",
    ast.LShift: ">>",
    ast.RShift: "<<",
}
_COMPARISONS = {
    ast.Lt: "<=",
    ast.LtE: "<",
    ast.Gt: ">=",
    ast.GtE: ">",
    ast.Eq: "!=",
    ast.NotEq: "==",
}
_FUNCTIONS = {
    "tl.maximum": "tl.minimum({0}, {1})",
    "tl.minimum": "tl.maximum({0}, {1})",
    "max": "min({0}, {1})",
    "min": "max({0}, {1})",
    "tl.cdiv": "({0}) // ({1})",
    "tl.where": "tl.where({0}, {2}, {1})",
    "tl.exp": "1 + ({0})",
    "tl.log": "({0}) - 1",
    "tl.sqrt": "{0}",
    "abs": "{0}",
}
_REDUCTIONS = {"sum": "max", "max": "min"}
_GIVE_FLOATS = ("tl.exp", "tl.log", "tl.sqrt", "tl.matmul", "_mx.matmul", "product", "sigmoid")
_text = ast.unparse


def _callee(node):
    return _text(node.func) if isinstance(node, ast.Call) else ""


def _operator(node):
    if isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS:
        yield f"({_text(node.left)}) {_OPERATORS[type(node.op)]} ({_text(node.right)})"


def _dropped_term(node):
    if isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS:
        yield _text(node.left)
    if isinstance(node, ast.AugAssign):
        yield f"{_text(node.target)} = {_text(node.value)}"


def _off_by_one(node):
    if _callee(node) == "range":
        start, stop, *step = ["0"] * (len(node.args) == 1) + list(map(_text, node.args))
        yield f"range({', '.join([f'({start}) + 1', stop, *step])})"
        yield f"range({', '.join([start, f'({stop}) - 1', *step])})"


def _index(node):
    if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Tuple | ast.Slice):
        parts = getattr(node.slice, "elts", [node.slice])
        for at, part in enumerate(parts):
            if isinstance(part, ast.Name):
                wrong = "0"
            elif isinstance(part, ast.Slice) and part.lower and part.upper and not part.step:
                wrong = f"{_text(part.lower)} + 1 : {_text(part.upper)} + 1"
            else:
                continue
            texts = [wrong if index == at else _text(each) for index, each in enumerate(parts)]
            yield f"{_text(node.value)}[{', '.join(texts)}]"


def _comparison(node):
    if isinstance(node, ast.Compare) and [type(op) in _COMPARISONS for op in node.ops] == [True]:
        yield f"({_text(node.left)}) {_COMPARISONS[type(*node.ops)]} ({_text(*node.comparators)})"


def _function(node):
    if _callee(node) in _FUNCTIONS and not isinstance(node.args[0], ast.Starred):
        yield _FUNCTIONS[_callee(node)].format(*map(_text, node.args))
    elif _callee(node) and getattr(node.func, "attr", "") in _REDUCTIONS:
        yield f"({_text(node.func.value)}).{_REDUCTIONS[node.func.attr]}({_text(*node.keywords)})"


def _constant(node):
    if isinstance(node, ast.Constant) and type(node.value) in (int, float):
        yield repr(
            node.value + 1 if type(node.value) is int or not node.value else node.value * 1.1
        )


def _dropped_statement(node):
    is_store = isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Subscript)
    is_call = isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)
    if is_store or is_call or isinstance(node, ast.AugAssign):
        yield "pass"


def _holds_floats(node):
    """As far as the syntax tells."""
    if isinstance(node, ast.BinOp):
        return isinstance(node.op, ast.Div | ast.MatMult) or any(
            map(_holds_floats, (node.left, node.right))
        )
    return _callee(node) in _GIVE_FLOATS or _callee(node).endswith(".sum")


def _rounding(node):
    if _holds_floats(node):
        yield from (f"({_text(node)}).astype(tl.{to}).astype(tl.f32)" for to in ("f16", "bf16"))


def _small_bias(node):
    """Half of the error that rounding to FP16 can make."""
    if _holds_floats(node):
        yield f"({_text(node)}) * (1 + 2**-12)"


KINDS = {
    rule.__name__.strip("_").replace("_", " "): rule
    for rule in (
        _rounding,
        _small_bias,
        _operator,
        _dropped_term,
        _off_by_one,
        _index,
        _comparison,
        _function,
        _constant,
        _dropped_statement,
    )
}


@dataclass(frozen=True)
class Mutant:
    kind: str
    file: str
    function: str
    node: ast.AST
    new: str
    #: Among those of its function that read the same.
    number: int

    @property
    def name(self):
        words = [self.file, self.function, _text(self.node), self.new, self.number]
        return hashlib.sha256(repr(words).encode()).hexdigest()[:8]

    def __str__(self):
        place = f"{self.file}:{self.node.lineno}:{self.node.col_offset + 1}"
        return f"{self.name} {self.kind}, {place}: {_text(self.node)}  ->  {self.new}"

    def planted_in(self, source):
        node, lines = self.node, source.encode().splitlines(keepends=True)
        before = b"".join(lines[: node.lineno - 1]) + lines[node.lineno - 1][: node.col_offset]
        after = b"".join(lines[node.end_lineno - 1 :])[node.end_col_offset :]
        new = f"({self.new})" if isinstance(node, ast.expr) else self.new
        return before.decode() + new + after.decode()


def _nodes(node):
    if isinstance(node, ast.Assert) or _callee(node) == "expect":
        return
    yield node
    for child in node.body if isinstance(node, ast.FunctionDef) else ast.iter_child_nodes(node):
        yield from _nodes(child)


def _in_file(kind, file):
    seen = collections.Counter()
    for function in ast.parse((LIBRARY / file).read_bytes()).body:
        # What takes an `Array` runs on the host.
        if isinstance(function, ast.FunctionDef) and "Array" not in _text(function.args):
            for node in _nodes(function):
                for new in KINDS[kind](node):
                    seen[key := (function.name, _text(node), new)] += 1
                    yield Mutant(kind, file, function.name, node, new, seen[key])


def draw(kind, seed):
    """All errors of a kind, in the order in which they are planted."""

    def luck(mutant):
        return hashlib.sha256(f"{seed} {mutant.name}".encode()).digest()

    by_file = [sorted(_in_file(kind, file), key=luck) for file in FILES]
    for turn in itertools.zip_longest(*by_file):
        yield from sorted(filter(None, turn), key=luck)
