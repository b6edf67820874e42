"""The Python package as pip installs it, outside the checkout and next to an existing PyTorch."""

import os
import shutil
import sys
import sysconfig
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from commands import ROOT, run
from tileweave._cache import cached_library

TORCHRUN = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from a git URL, which is `pip install .` in a fresh clone."""
    source = tmp_path_factory.mktemp("source")
    for name in run("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).stdout.splitlines():
        if (ROOT / name).is_file():
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, source / name)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "Test"]):
        run("git", *command, cwd=source)
    folder = tmp_path_factory.mktemp("wheel")
    # As on a machine without MLIR.
    settings = ["CMAKE_CXX_FLAGS_RELEASE=-O0", f"TILEWEAVE_MLIR_ROOT={folder}"]
    flags = [f"--config-settings=cmake.define.{setting}" for setting in settings]
    run(
        sys.executable,
        "-m",
        "pip",
        "wheel",
        "--no-deps",
        *flags,
        f"git+file://{source}",
        cwd=folder,
        timeout=900,
    )
    (only,) = folder.iterdir()
    return only


@pytest.fixture(scope="module")
def bare(wheel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("environment")
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    run(
        sys.executable,
        "-m",
        "pip",
        "--python",
        folder / "bin/python",
        "install",
        "--no-deps",
        wheel,
    )
    return folder


@pytest.fixture(scope="module")
def python(bare):
    """Runs the new environment's Python, with this one's PyTorch."""

    def start(*arguments, status=0, **variables):
        variables |= {"PYTHONPATH": sysconfig.get_path("purelib"), "HF_HUB_OFFLINE": "1"}
        return run(
            bare / "bin/python", *arguments, env=os.environ | variables, cwd=bare, status=status
        )

    return start


@pytest.mark.slow
def test_the_wheel_brings_the_command_and_type_hints(wheel, bare):
    assert "tileweave/py.typed" in zipfile.ZipFile(wheel).namelist()
    command = ["run", "all", "--ranks", "2", "--m", "3", "--k", "4", "--n", "5"]
    assert "3 passed" in run(bare / "bin/tileweave", *command).stdout
    version = run(
        bare / "bin/python", "-c", "import tileweave; print(tileweave.__version__)"
    ).stdout
    assert wheel.name.startswith(f"tileweave-{version.strip()}-")


@pytest.mark.slow
def test_what_is_missing_is_named(bare, python, tmp_path):
    assert "libmlir-19-dev" in run(bare / "bin/tileweave", "compile", "k.pto", status=1).stderr
    program = ["-c", "import tileweave.torch"]
    assert "needs PyTorch" in run(bare / "bin/python", *program, status=1).stderr
    for compiler, message in {
        "absent": "'absent' was not found",
        "false": "not be compiled",
    }.items():
        assert message in python(*program, status=1, CXX=compiler, TILEWEAVE_CACHE=tmp_path).stderr
    older = "import torch; torch.__version__ = '2.4.1'; import tileweave.torch"
    assert "needs 2.13 or later" in python("-c", older, status=1).stderr


@pytest.mark.slow
def test_the_example_under_torchrun(bare, python, tmp_path):
    make_model = f"""
import tileweave, tokenizers, transformers
assert tileweave.__file__.startswith({str(bare)!r})
words = tokenizers.Tokenizer(tokenizers.models.WordLevel({{str(i): i for i in range(50)}}, "0"))
transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained({str(tmp_path)!r})
config = transformers.GPT2Config(vocab_size=50, n_embd=32, n_layer=2, n_head=4, eos_token_id=None)
transformers.GPT2LMHeadModel(config).save_pretrained({str(tmp_path)!r})
"""
    python("-c", make_model)
    example = [ROOT / "examples/generate.py", "--model", tmp_path, "--tokens=9", "--check"]
    output = python(*TORCHRUN, "--nproc-per-node=3", *example).stdout
    assert "9 tokens on 3 ranks" in output
    assert "The tokens equal those of one process." in output


def on_two_ranks(folder, script, status=0):
    (folder / "script.py").write_text(script)
    return run(sys.executable, *TORCHRUN, "--nproc-per-node=2", folder / "script.py", status=status)


def test_an_uncaught_exception_reaches_the_other_ranks(tmp_path):
    script = """
import os, signal, torch, torch.distributed as dist, tileweave.torch
signal.signal(signal.SIGTERM, signal.SIG_IGN)
dist.init_process_group("tileweave")
pending = dist.irecv(torch.ones(1), 1 - dist.get_rank())
if dist.get_rank() == 1:
    raise ValueError("out of data")
dist.barrier()
"""
    errors = on_two_ranks(tmp_path, script, status=1).stderr
    assert "DistBackendError: rank 1 failed: ValueError: out of data" in errors
    assert "SIGABRT" not in errors
    assert "SIGSEGV" not in errors


def test_exit_handlers_may_communicate_and_an_unfinished_call_does_not_hold_up_the_exit(tmp_path):
    script = """
import atexit, torch, torch.distributed as dist
atexit.register(lambda: (dist.barrier(side), print("handled")))
import tileweave.torch
dist.init_process_group("tileweave")
side = dist.new_group()
dist.all_reduce(torch.ones(1), group=[dist.new_group(), None][dist.get_rank()], async_op=True)
"""
    assert on_two_ranks(tmp_path, script).stdout.count("handled") == 2


def test_the_cache_builds_once_in_a_race_and_again_after_damage(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWEAVE_CACHE", str(tmp_path / "new"))
    builds = []

    def build(path):
        builds.append(path)
        path.write_bytes(os.urandom(1 << 22))

    def fail(path):
        path.write_bytes(b"half")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cached_library("a.so", fail)
    with ThreadPoolExecutor(8) as pool:
        (path,) = set(pool.map(lambda _: cached_library("a.so", build), range(8)))
    assert len(builds) == 1
    os.truncate(path, 1000)
    assert cached_library("a.so", build).stat().st_size > 1 << 22
    assert sorted(file.name for file in path.parent.iterdir()) == ["a.lock", "a.so"]
