import os

import pytest

pytest.register_assert_rewrite("op_commands")

from op_commands import BIN  # noqa: E402
from tileweave.workflow._new import new  # noqa: E402


@pytest.fixture(autouse=True)
def own_folder(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TILEWEAVE_CACHE", str(tmp_path_factory.getbasetemp() / "op-cache"))
    monkeypatch.setenv("PATH", f"{BIN}:{os.environ['PATH']}")
    # The references' threads would mostly spin.
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)


@pytest.fixture
def local():
    return new("my_op")


@pytest.fixture
def collective():
    return new("my_op", "collective")


@pytest.fixture
def fused():
    return new("my_op", "fused")
