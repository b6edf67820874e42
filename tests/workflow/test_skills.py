"""The skills have the Agent Skills format, their links lead somewhere, and their commands work."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from op_commands import ROOT, op
from tileweave.workflow import _command

SKILLS = sorted((ROOT / ".agents/skills").glob("*/SKILL.md"))
PAGES = [ROOT / "docs" / name for name in ("workflow.md", "debugging.md", "library.md")]


@pytest.mark.parametrize("path", SKILLS, ids=lambda path: path.parent.name)
def test_the_format(path):
    _, header, body = path.read_text().split("---\n", 2)
    fields = dict(line.split(": ") for line in header.splitlines())
    assert fields["name"] == path.parent.name
    assert re.fullmatch(r"[a-z]+(-[a-z]+)*", fields["name"])
    assert 0 < len(fields["description"]) <= 1024
    blocks = re.findall(r"```(sh|python)\n(.*?)```", body, re.S)
    assert blocks
    for kind, text in blocks:
        if kind == "python":
            compile(text, path, "exec")
        for line in text.splitlines() if kind == "sh" else ():
            program, command, *words = shlex.split(line)
            assert (program, command) == ("tileweave", "op")
            assert _command._parser().parse_args(words).operator.startswith("my_")


def test_the_links():
    assert len(SKILLS) == 10
    for path in SKILLS + PAGES:
        for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", path.read_text()):
            target = path.parent / file if file else path
            assert target.exists(), (path, file)
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else [""]
            assert anchor in [title.lower().replace(" ", "-") for title in titles], (path, anchor)


@pytest.mark.slow
def test_the_commands():
    blocks = re.findall(r"```(sh|python)\n(.*?)```", "".join(map(Path.read_text, SKILLS)), re.S)
    lines = [line for kind, text in blocks if kind == "sh" for line in text.splitlines()]
    for line in sorted(set(lines), key=lambda line: (" new " not in line, line)):
        assert line.startswith("tileweave op ")
        op(*shlex.split(line)[2:])
    for kind, text in blocks:
        if kind == "python":
            subprocess.run([sys.executable, "-c", text], check=True)
    assert "Not measured" in Path("my_op.html").read_text()
    assert "traceEvents" in Path("trace.json").read_text()
