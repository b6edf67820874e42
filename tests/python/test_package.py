"""The installed package, used from outside the tree."""

import os
import shutil
import socket
import subprocess

import pytest

from commands import PREFIX, ROOT, run, tileweave


def build_example(name, folder):
    shutil.copytree(ROOT / "examples" / name, folder / "source")
    run("cmake", "-GNinja", "-S", folder / "source", "-B", folder, f"-DCMAKE_PREFIX_PATH={PREFIX}")
    run("cmake", "--build", folder)
    return folder / name


@pytest.fixture(scope="module")
def ring(tmp_path_factory):
    return build_example("ring_matmul", tmp_path_factory.mktemp("ring"))


@pytest.mark.parametrize("ranks", [1, 2, 5])
def test_an_operator_written_on_the_public_api(ring, ranks):
    assert tileweave(f"launch --ranks {ranks} --", ring).stdout == f"PASS on {ranks} ranks\n"


def test_the_mlp_example(tmp_path):
    program = build_example("tensor_parallel_mlp", tmp_path)
    assert tileweave("launch --ranks 3 --", program).stdout.count("PASS") == 3


def test_without_a_launcher(ring):
    assert run(ring).stdout == "PASS on 1 ranks\n"


def test_under_mpirun(ring):
    flags = ["--allow-run-as-root", "--oversubscribe", "--mca", "oob_tcp_if_include", "lo"]
    assert run("mpirun", *flags, "-n", 3, ring).stdout == "PASS on 3 ranks\n"


def test_under_torchrun(ring):
    flags = ["--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=3", "--no-python"]
    assert run(PREFIX / "bin/torchrun", *flags, ring).stdout == "PASS on 3 ranks\n"


def torchrun_variables(rank, port):
    return {"RANK": rank, "WORLD_SIZE": 2, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port - 1}


def srun_variables(rank, port):
    step = {"SLURM_JOB_ID": port, "SLURM_STEP_NUM_TASKS": 2, "SLURM_STEP_NUM_NODES": 1}
    return {"SLURM_PROCID": rank, **step}


@pytest.mark.parametrize("variables", [torchrun_variables, srun_variables])
def test_with_the_variables_of_other_launchers(ring, variables):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    first, second = (
        os.environ | {name: str(value) for name, value in variables(rank, port).items()}
        for rank in range(2)
    )
    with subprocess.Popen(ring, env=second) as other:
        assert run(ring, env=first).stdout == "PASS on 2 ranks\n"
    assert other.returncode == 0


def test_the_library_exports_nothing_internal():
    library = next(PREFIX.glob("lib*/libtileweave.so"))
    symbols = run("nm", "-DC", "--defined-only", "--format=just-symbols", library).stdout
    assert "tileweave::AllReduce(" in symbols
    assert not [line for line in symbols.splitlines() if line.startswith("tileweave::internal")]
