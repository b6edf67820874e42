"""Jobs across hosts: network namespaces where they can be made, and over loopback."""

import contextlib
import json
import os
import re
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from commands import PREFIX, TILEWEAVE, run, tileweave, wait_for
from namespaces import ADDRESSES, DEVICE, Hosts

MIB = 1 << 20


@pytest.fixture
def hosts(request):
    with contextlib.ExitStack() as stack:
        try:
            made = stack.enter_context(Hosts(*getattr(request, "param", ())))
        except (OSError, subprocess.CalledProcessError):
            if "CI" in os.environ:
                raise
            pytest.skip("needs the right to make network namespaces")
        yield made


@pytest.fixture(params=["namespaces", "loopback"])
def network(request):
    return request.getfixturevalue("hosts") if request.param == "namespaces" else None


@contextlib.contextmanager
def started(hosts, layout, *command, **variables):
    """Rank r runs on host layout[r]. Without namespaces, the hosts are pretended."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"{ADDRESSES[0] if hosts else '127.0.0.1'}:{probe.getsockname()[1]}"
    ranks = []
    try:
        for rank, host in enumerate(layout):
            own = {"RANK": rank, "WORLD_SIZE": len(layout), "RENDEZVOUS": f"tcp://{address}"}
            own |= {"TUNING": "/nonexistent", "HOST": "" if hosts else host, **variables}
            env = os.environ | {f"TILEWEAVE_{name}": str(value) for name, value in own.items()}
            words = [*(hosts.on(host) if hosts else ()), *map(str, command)]
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
            ranks.append(subprocess.Popen(words, env=env, **pipes))
        yield ranks
    finally:
        for process in ranks:
            process.kill()
            process.communicate()


def job(hosts, layout, words, *more, status=0, **variables):
    with started(hosts, layout, TILEWEAVE, *words.split(), *more, **variables) as ranks:
        results = [process.communicate(timeout=120) for process in ranks]
        assert [process.returncode for process in ranks] == [status] * len(layout), results
    return results[0]


@pytest.mark.parametrize("layout", [(0, 1), (0, 0, 1, 1), (0, 1, 0)], ids=str)
def test_fused_operators(network, layout):
    out, errors = job(network, layout, "run all --m 301 --k 130 --n 515")
    assert "on 2 hosts" in out
    assert "3 passed" in out
    assert errors == ""


@pytest.mark.parametrize(
    ("layout", "gathered"),
    [pytest.param((0, 0, 1, 1), [2, 2], marks=pytest.mark.slow), ((0, 0, 1), [2, 1])],
)
def test_a_payload_crosses_the_link_once(hosts, layout, gathered):
    program = """
import os, sys, torch, torch.distributed as dist, tileweave.torch as tw
from pathlib import Path
rank, size = int(os.environ["TILEWEAVE_RANK"]), int(os.environ["TILEWEAVE_WORLD_SIZE"])
dist.init_process_group("tileweave", os.environ["TILEWEAVE_RENDEZVOUS"], rank=rank, world_size=size)
x, column, row = torch.ones(1200, 1024), torch.ones(1200, 1), torch.ones(1, 1024)
def sent():
    dist.barrier()
    line = next(l for l in Path("/proc/net/dev").read_text().splitlines() if "link0" in l)
    dist.barrier()
    return int(line.split()[9])
shares = []
for call in (
    lambda: dist.all_reduce(x),
    lambda: tw.matmul_allreduce(column, row),
    lambda: dist.all_gather_into_tensor(torch.empty(size * 1200, 1024), x),
    lambda: tw.allgather_matmul(x, row.t()),
    lambda: dist.reduce_scatter_tensor(torch.empty(1200 // size, 1024), x),
    lambda: tw.matmul_reduce_scatter(column, row),
    lambda: dist.broadcast(x, 0),
):
    before = sent()
    call()
    shares.append((sent() - before) / x.nbytes)
assert x.unique().tolist() == [size]
print(shares)
"""
    with started(hosts, layout, sys.executable, "-c", program) as ranks:
        results = [process.communicate(timeout=200) for process in ranks]
    for host, (out, errors) in enumerate([results[0], results[-1]]):
        foreign = gathered[1 - host] / len(layout)
        expected = [1, 1, gathered[host], gathered[host], foreign, foreign, 1 - host]
        assert out, errors
        assert json.loads(out) == pytest.approx(expected, rel=0.1, abs=0.05)


def test_a_narrow_wire_halves_the_bytes(hosts, tmp_path):
    def per_call(wire):
        path, before = tmp_path / wire, hosts.bytes_sent()[0]
        words = "run matmul_allreduce --m 512 --k 0 --n 1024 --trace"
        job(hosts, (0, 1), words, path, WIRE=wire, LINK_MBITS=1000)
        events = json.loads(path.read_text())["traceEvents"]
        calls = sum(e["name"] == "matmul_allreduce" and e["pid"] == 0 for e in events)
        return (hosts.bytes_sent()[0] - before) / calls / MIB

    assert [per_call("fp32"), per_call("bf16")] == pytest.approx([2, 1], rel=0.1)


@pytest.mark.parametrize(
    ("command", "mebibytes"),
    [
        ("allgather_matmul --n 8 --activations mxfp4", 2 * 17 / 128),
        # Each token names all four experts of the other rank, goes there once, and one sum returns.
        ("moe_ffn --n 8 --experts 8 --top-k 8 --activations int8", 2 * (1 / 4 + 1)),
    ],
)
def test_tokens_travel_quantized_and_once(hosts, tmp_path, command, mebibytes):
    path, before = tmp_path / "trace", hosts.bytes_sent()[0]
    job(hosts, (0, 1), f"run {command} --m 512 --k 1024 --trace", path)
    events = json.loads(path.read_text())["traceEvents"]
    calls = sum(e["name"] == command.split()[0] and e["pid"] == 0 for e in events)
    assert (hosts.bytes_sent()[0] - before) / calls / MIB == pytest.approx(mebibytes, rel=0.1)


@pytest.mark.parametrize("last", [0, 1])
def test_rdma_ports_that_cannot_be_used(hosts, last):
    """Some hosts or all show a port that is not there."""
    script = """
    if [ $TILEWEAVE_RANK -le $2 ]; then
        mount -t tmpfs none /sys/class && cd /sys/class && mkdir -p net infiniband/mlx5_0/ports/1
        echo "4: ACTIVE" > infiniband/mlx5_0/ports/1/state && ln -s ../../devices/virtual/net/$1 net
    fi
    exec "$0" info --ranks
    """
    words = ["unshare", "--mount", "sh", "-ec", script, TILEWEAVE, DEVICE, last]
    with started(hosts, (0, 1), *words) as ranks:
        results = [process.communicate(timeout=120) for process in ranks]
    assert [process.returncode for process in ranks] == [0, 0], results
    assert results[0][0].count(f"TCP over {DEVICE}") == 2
    assert ["cannot use RDMA" in errors for _, errors in results] == [bool(last)] * 2


@pytest.mark.parametrize(
    ("devices", "shown"),
    [
        ("all", "TCP over lo"),
        ("mlx5_0:1, link0", "TCP over link0"),
        ("^lo", "TCP over link0"),
        ("eth9", "UCX_NET_DEVICES is 'eth9'; it must leave an interface"),
    ],
)
def test_choosing_the_interface(hosts, devices, shown):
    script = 'TILEWEAVE_HOST=$TILEWEAVE_RANK UCX_NET_DEVICES="$1" exec "$0" info --ranks'
    words = [TILEWEAVE, "launch", "--ranks=2", "--", "sh", "-c", script, TILEWEAVE, devices]
    result = subprocess.run([*hosts.on(0), *words], capture_output=True, text=True, timeout=60)
    assert shown in result.stdout + result.stderr


def test_ranks_listen_only_toward_the_other_hosts_and_while_one_may_call(hosts):
    def ports(layout):
        with started(hosts, layout, *SMALL) as ranks:
            assert "on 2 hosts" in ranks[0].stdout.readline()
            lines = run(*hosts.on(1), "ss", "-Htln").stdout.splitlines()
        return {line.split()[3].partition(":")[0] for line in lines}

    assert ports((0, 0, 1)) == set()
    assert ports((0, 0, 0, 0, 0, 1)) == {ADDRESSES[1]}


def test_under_mpirun(hosts):
    command = [TILEWEAVE, *["run", "all", "--m=9", "--k=70", "--n=200"]]
    out = run(*hosts.mpirun(2, 1), *command).stdout
    assert "3 ranks" in out
    assert "on 2 hosts" in out
    assert "3 passed" in out


def test_pytorch_under_torchrun(hosts, tmp_path):
    (tmp_path / "script.py").write_text("""
import torch, torch.distributed as dist, tileweave.torch as tw
dist.init_process_group("tileweave")
rank = dist.get_rank()
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(300, 300))
model(torch.full((1, 300), float(rank))).sum().backward()
assert model.module.weight.grad.unique().tolist() == [1]
for backend in ("tileweave", "gloo"):
    group = dist.new_group([1, 2], backend=backend)
    if rank:
        assert tw.matmul_allreduce(torch.ones(99, 5), torch.ones(5, 99), group=group).min() == 10
out = torch.empty(1 << 20)
sending = dist.isend(torch.full((1 << 20,), float(rank)), (rank + 1) % 3)
dist.recv(out, (rank - 1) % 3)
assert sending.wait() and out.unique().tolist() == [(rank - 1) % 3]
print("done")
""")
    launchers = []
    for host, ranks in enumerate([2, 1]):
        words = [*hosts.on(host), PREFIX / "bin/torchrun", "--nnodes=2", f"--node-rank={host}"]
        words += [f"--nproc-per-node={ranks}", f"--master-addr={ADDRESSES[0]}", "script.py"]
        env = os.environ | {"GLOO_SOCKET_IFNAME": DEVICE}
        launchers.append(subprocess.Popen(words, cwd=tmp_path, env=env, stdout=subprocess.PIPE))
    try:
        assert [p.communicate(timeout=200)[0].count(b"done") for p in launchers] == [2, 1]
        assert [p.returncode for p in launchers] == [0, 0]
    finally:
        for launcher in launchers:
            launcher.terminate()


ENDLESS = [TILEWEAVE, "bench", "all_reduce", "--bytes=4M", "--seconds=1000"]


def test_a_killed_rank_is_named_within_two_seconds(hosts):
    with started(hosts, (0, 0, 1), *ENDLESS) as ranks:
        wait_for(lambda: hosts.bytes_sent()[0] > 20 * MIB)
        ranks[2].kill()
        for process in ranks[:2]:
            assert "rank 2 died" in process.communicate(timeout=2)[1]


def test_a_killed_ranks_children_do_not_hide_its_death():
    program = """
import os, time, torch.distributed as dist, tileweave.torch
rank = int(os.environ["TILEWEAVE_RANK"])
dist.init_process_group("tileweave", os.environ["TILEWEAVE_RENDEZVOUS"], rank=rank, world_size=2)
if rank and os.system("sleep 5 >/dev/null 2>&1 &") == 0 and os.fork() == 0:
    os.closerange(1, 3), time.sleep(5), os._exit(0)
dist.barrier()
if rank:
    time.sleep(0.1), os.kill(os.getpid(), 9)
start = time.monotonic()
try:
    dist.barrier()
except RuntimeError as error:
    print(time.monotonic() - start < 2, error)
"""
    with started(None, (0, 1), sys.executable, "-c", program) as ranks:
        assert ranks[0].communicate(timeout=200)[0].startswith("True barrier #2: rank 1 died")


def test_a_cut_link_is_reported_by_the_deadline(hosts):
    with started(hosts, (0, 0, 1), *ENDLESS, TIMEOUT=1.5) as ranks:
        wait_for(lambda: hosts.bytes_sent()[0] > 20 * MIB)
        hosts.cut()
        start = time.monotonic()
        errors = [process.communicate(timeout=20)[1] for process in ranks]
        assert time.monotonic() - start < 5
    assert all("timed out after 1.5 s waiting for rank" in text for text in errors), errors
    assert all("rank 2" in text for text in errors), errors


@pytest.mark.slow
@pytest.mark.parametrize("hosts", [(4,)], indirect=True)
def test_a_rank_that_leaves_during_an_outage_is_not_taken_for_dead(hosts, tmp_path):
    program = """
import os, sys, time, torch, torch.distributed as dist, tileweave.torch
rank = int(os.environ["TILEWEAVE_RANK"])
dist.init_process_group("tileweave", os.environ["TILEWEAVE_RENDEZVOUS"], rank=rank, world_size=4)
dist.barrier()
time.sleep(0.3), print(flush=True)
while not os.path.exists(sys.argv[1]):
    time.sleep(0.01)
time.sleep(0.7 * (rank == 1))
for _ in range(30 * (rank > 1)):
    time.sleep(0.1), (dist.send if rank == 2 else dist.recv)(torch.ones(1), 5 - rank)
dist.destroy_process_group()
"""
    with started(hosts, range(4), sys.executable, "-c", program, tmp_path / "go") as ranks:
        for process in ranks:
            process.stdout.readline()
        hosts.cut(0)
        (tmp_path / "go").touch()
        time.sleep(0.9)
        hosts.mend(0)
        errors = [process.communicate(timeout=60)[1] for process in ranks]
        assert [process.returncode for process in ranks] == [0] * 4, errors


MANY = pytest.mark.parametrize(
    ("hosts", "count"),
    [((6,), 6), pytest.param((64,), 64, marks=pytest.mark.slow)],
    indirect=["hosts"],
)
SMALL = [
    TILEWEAVE,
    "bench",
    "all_reduce",
    "--bytes=" + ",".join(map(str, range(4, 400, 4))),
    "--seconds=1000",
]


@MANY
def test_all_of_many_hosts_name_a_killed_rank(hosts, count):
    with started(hosts, range(count), *SMALL, HEAP="8M") as ranks:
        assert f"on {count} hosts" in ranks[0].stdout.readline()
        ranks[-1].kill()
        start = time.monotonic()
        errors = [process.communicate(timeout=20)[1] for process in ranks[:-1]]
        assert time.monotonic() - start < 5
    assert all(f"rank {count - 1} died" in text for text in errors), errors


@MANY
def test_all_of_many_hosts_name_one_that_is_cut_off(hosts, count):
    deadline = max(count // 8, 1.5)
    with started(hosts, range(count), *SMALL, HEAP="8M", TIMEOUT=deadline) as ranks:
        assert f"on {count} hosts" in ranks[0].stdout.readline()
        hosts.cut(count - 1)
        start = time.monotonic()
        errors = [process.communicate(timeout=60)[1] for process in ranks[:-1]]
        assert time.monotonic() - start < deadline + 4
    assert all(re.search(rf"\b{count - 1} (is|are) stopped", text) for text in errors), errors


@pytest.mark.parametrize("hosts", [(3, 2000)], indirect=True)
def test_info_shows_each_rank_and_the_measured_link(hosts):
    hosts.shape(200)
    report = json.loads(job(hosts, (0, 1, 0, 2), "info --ranks --json", THREADS=64)[0])
    assert [(x["host"], x["network"]) for x in report["ranks"]] == [
        (x, f"TCP over {DEVICE}") for x in (0, 1, 0, 2)
    ]
    assert 10e6 < report["link"]["bytes_per_second"] < 40e6
    assert 2e-3 < report["link"]["latency"] < 20e-3
    assert "there are more threads than CPUs" in report["advice"][0]
    assert "shared memory" in tileweave("info --ranks 2").stdout


@pytest.mark.slow
def test_a_slow_link_is_not_taken_for_a_dead_one(hosts):
    """One rank sends for longer than the deadline, and the other's neighbour only waits."""
    hosts.shape(8)
    program = """
import os, datetime, time, torch, torch.distributed as dist, tileweave.torch
rank = int(os.environ["TILEWEAVE_RANK"])
dist.init_process_group("tileweave", os.environ["TILEWEAVE_RENDEZVOUS"], rank=rank, world_size=3)
dist.barrier()
dist.group.WORLD._get_backend(torch.device("cpu")).set_timeout(datetime.timedelta(seconds=1))
x, start = torch.full((1 << 20,), float(rank)), time.monotonic()
if rank:
    dist.send(x, 1) if rank == 2 else dist.recv(x, 2)
dist.barrier()
dist.broadcast(x[: 1 << 19], 2)  # Whose root leaves while most of it is still to be sent.
print(time.monotonic() - start > 3, x[: 1 << 19].mean().item(), x[-1].item())
"""
    with started(hosts, (0, 0, 1), sys.executable, "-c", program) as ranks:
        results = [process.communicate(timeout=200) for process in ranks]
    assert [out for out, _ in results] == ["True 2.0 0.0\n", *["True 2.0 2.0\n"] * 2], results


def test_only_rdma_needs_ucx():
    assert "3 passed" in job(None, (0, 1), "run all --m 2 --k 2 --n 2", UCX="libabsent.so")[0]
    with started(None, (0, 1), *ENDLESS) as ranks:
        assert "2 ranks" in ranks[0].stdout.readline()
        assert "libuc" not in Path(f"/proc/{ranks[0].pid}/maps").read_text()


def test_the_trace_has_every_ranks_spans(network, tmp_path):
    path = tmp_path / "trace.json"
    _, errors = job(network, (0, 0, 1), "run all --m 300 --k 300 --n 600 --trace", path)
    assert "communication hidden behind computation: " in errors
    assert "slowest rank: " in errors
    spans = [event for event in json.loads(path.read_text())["traceEvents"] if event["ph"] == "X"]
    kinds = ("call", "compute", "wait", "transfer")
    assert {(s["pid"], s["cat"]) for s in spans} == {(r, kind) for r in range(3) for kind in kinds}
    assert all(span["dur"] >= 0 for span in spans)


def test_a_trace_on_one_host_and_one_that_cannot_be_written(tmp_path):
    words = "run all --ranks 2 --m 3 --k 3 --n 3 --trace"
    assert "no message of 1 KiB or more crossed" in tileweave(words, tmp_path / "t.json").stderr
    refused = tileweave(words, tmp_path / "absent/t.json", status=1)
    assert "cannot write" in refused.stderr
    assert "PASS" not in refused.stdout


def test_tuning(tmp_path):
    cache, shape = tmp_path / "new/tuning.txt", "--m 130 --k 64 --n 512"
    report = json.loads(
        job(None, (0, 1), f"tune all {shape} --seconds 0.1 --json", TUNING=cache)[0]
    )
    title, machine, *entries, end = cache.read_text().splitlines()
    assert len(entries) == sum(case["plan"] is not None for case in report["cases"])

    def blocks(text):
        cache.write_text(text)
        trace = tmp_path / "trace.json"
        _, errors = job(None, (0, 1), f"run matmul_allreduce {shape} --trace", trace, TUNING=cache)
        names = [event["name"] for event in json.loads(trace.read_text())["traceEvents"]]
        return names.count("compute") / names.count("matmul_allreduce"), errors

    key = "matmul_allreduce ranks=2 hosts=2 rows=130 width=512 bytes=4"
    good = "\n".join([title, machine, f"{key}: rows=10 col_parts=2 halvings=1", end])
    assert blocks(good)[0] == 27
    for bad in (good[:-9], good.replace(machine, "machine other"), "\0" * 99):
        count, errors = blocks(bad)
        assert count != 27
        assert errors.count("ignoring the tuning cache") == 1
    assert "will not overwrite" in job(None, (0, 0), f"tune all {shape}", status=1, TUNING=cache)[1]
    assert cache.read_text() == "\0" * 99
