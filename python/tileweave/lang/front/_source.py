"""Finds a function's syntax tree, and prepares its expressions for evaluation."""

import ast
import contextlib
import copy
import functools
import linecache
import os
import threading
from collections.abc import Iterator, Sequence
from types import CodeType, FunctionType

#: The name under which rewritten expressions find the interpreter.
HOOK = "__tileweave__"
#: Python's parser must not run on two threads at once. A fork waits for it, too.
PARSING = threading.RLock()
os.register_at_fork(
    before=PARSING.acquire, after_in_parent=PARSING.release, after_in_child=PARSING.release
)
# Each text that a file has had, from the latest on.
_TEXTS: dict[str, list[str]] = {}
# By the identity of the code, which is kept alive.
_FOUND: dict[int, tuple[CodeType, ast.FunctionDef | None]] = {}


@functools.lru_cache(maxsize=64)
def _definitions(text: str) -> dict[tuple[str, int], ast.FunctionDef]:
    nodes = [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.FunctionDef)]
    firsts = [
        node.decorator_list[0].lineno if node.decorator_list else node.lineno for node in nodes
    ]
    return {(node.name, first): node for node, first in zip(nodes, firsts, strict=True)}


def codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes_in(constant)


def _text_of(function: FunctionType) -> str:
    """A file that has been edited may have been loaded again, or not."""
    code, file = function.__code__, function.__code__.co_filename
    known = _TEXTS.setdefault(file, [])
    linecache.checkcache(file)
    text = "".join(linecache.getlines(file, function.__globals__))
    known[:] = [text, *(each for each in known if each != text)]
    for each in known if len(known) > 1 else ():
        with contextlib.suppress(SyntaxError):
            if code in codes_in(compile(each, file, "exec", dont_inherit=True)):
                return each
    return text or known[-1]


def definition_of(function: FunctionType) -> ast.FunctionDef | None:
    code = function.__code__
    with PARSING:
        if id(code) not in _FOUND:
            try:
                found = _definitions(_text_of(function))
            except SyntaxError:
                found = {}
            _FOUND[id(code)] = code, found.get((code.co_name, code.co_firstlineno))
        return _FOUND[id(code)][1]


def _statements(body: Sequence[ast.stmt]) -> Iterator[ast.stmt]:
    for statement in body:
        yield statement
        if not isinstance(statement, ast.FunctionDef):
            yield from _statements(
                [*getattr(statement, "body", []), *getattr(statement, "orelse", [])]
            )


def has_break(node: ast.AST) -> bool:
    """Of a loop. One in the `else` of an inner loop leaves the outer."""
    work = list(getattr(node, "body", []))
    while work and not isinstance(node := work.pop(), ast.Break):
        is_scope = isinstance(node, ast.For | ast.While | ast.FunctionDef)
        work += getattr(node, "orelse", []) + getattr(node, "body", []) * (not is_scope)
    return isinstance(node, ast.Break)


def bound_names(target: ast.AST) -> list[str]:
    names = (node for node in ast.walk(target) if isinstance(node, ast.Name))
    return [node.id for node in names if isinstance(node.ctx, ast.Store)]


def assignments(body: Sequence[ast.stmt]) -> list[str]:
    names: list[str] = []
    for statement in _statements(body):
        targets = getattr(statement, "targets", [getattr(statement, "target", ast.Pass())])
        bound = [name for target in targets for name in bound_names(target)]
        names += [statement.name] if isinstance(statement, ast.FunctionDef) else bound
    return list(dict.fromkeys(names))


def _hook(method: str, *arguments: ast.expr, keywords: Sequence[ast.keyword] = ()) -> ast.Call:
    function = ast.Attribute(ast.Name(HOOK, ast.Load()), method, ast.Load())
    return ast.Call(function, list(arguments), list(keywords))


def _later(node: ast.expr) -> ast.Lambda:
    return ast.Lambda(ast.arguments([], [], None, [], [], None, []), node)


class _Rewriter(ast.NodeTransformer):
    """Sends to the interpreter what Python's operators cannot be overloaded for."""

    def visit(self, node: ast.AST) -> ast.AST:
        if isinstance(node, ast.NamedExpr | ast.Yield | ast.YieldFrom | ast.Await):
            raise TypeError(f"a kernel cannot hold `{ast.unparse(node)}`; use a plain assignment")
        node = self.generic_visit(node)
        if isinstance(node, ast.Call):
            return _hook("call", node.func, *node.args, keywords=node.keywords)
        if isinstance(node, ast.IfExp):
            return _hook("choose", node.test, _later(node.body), _later(node.orelse))
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            return _hook("negate", node.operand)
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Invert):
            return _hook("invert", node.operand)
        if isinstance(node, ast.Compare) and len(node.ops) > 1:
            lefts = [node.left, *node.comparators]
            steps = zip(lefts, node.ops, node.comparators, strict=False)
            node = ast.BoolOp(ast.And(), [ast.Compare(a, [op], [b]) for a, op, b in steps])
        if isinstance(node, ast.BoolOp):
            return _hook(
                "connect", ast.Constant(isinstance(node.op, ast.And)), *map(_later, node.values)
            )
        return node


@functools.lru_cache(maxsize=4096)
def compiled(node: ast.expr, file: str) -> CodeType:
    # Parsing the text again gives a copy, in which a target is an ordinary expression.
    tree = _Rewriter().visit(ast.parse(f"({ast.unparse(node)})", mode="eval"))
    assert isinstance(tree, ast.Expression)
    return compile(ast.fix_missing_locations(tree), file, "eval")


@functools.lru_cache(maxsize=4096)
def key_of(target: ast.Subscript) -> ast.expr:
    """An expression for what stands in the brackets, where slices are allowed."""
    return ast.Subscript(
        ast.Attribute(ast.Name(HOOK, ast.Load()), "key", ast.Load()), target.slice, ast.Load()
    )


def without_annotations(arguments: ast.arguments) -> ast.arguments:
    plain = copy.deepcopy(arguments)
    for node in ast.walk(plain):
        if isinstance(node, ast.arg):
            node.annotation = None
    return plain
