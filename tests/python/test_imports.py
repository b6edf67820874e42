"""No modules of the package import each other in a circle, not even within functions."""

import ast
import graphlib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2] / "python"


def imports_in(root):
    """What a package's own modules take from it counts, but not its being their parent."""
    files = {
        ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__"): path
        for path in root.rglob("*.py")
    }
    graph = {name: set() for name in files}
    for name, path in files.items():
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                graph[name] |= {each.name for each in node.names} & files.keys()
            elif isinstance(node, ast.ImportFrom):
                package = name.split(".")[: len(path.relative_to(root).parts) - node.level]
                base = ".".join([*package * bool(node.level), *filter(None, [node.module])])
                wanted = (f"{base}.{each.name}" for each in node.names)
                graph[name] |= {each if each in files else base for each in wanted} & files.keys()
    return graph


def test_there_is_no_circle():
    graph = imports_in(ROOT)
    assert "tileweave.lang._kernel" in graph["tileweave.lang"]
    graphlib.TopologicalSorter(graph).prepare()


def test_a_circle_is_found(tmp_path):
    (tmp_path / "p").mkdir()
    (tmp_path / "p/a.py").write_text("def f():\n    from . import b")
    (tmp_path / "p/b.py").write_text("from p.a import f")
    with pytest.raises(graphlib.CycleError):
        graphlib.TopologicalSorter(imports_in(tmp_path)).prepare()
