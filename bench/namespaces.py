"""2 to 64 hosts on one machine, made of network namespaces. Needs root.

As a program, it runs a command once on each of them, as the ranks of one job.
"""

from __future__ import annotations

import argparse
import fcntl
import json
import os
import secrets
import signal
import struct
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

DEVICE = "link0"
ADDRESSES = [f"10.77.0.{host + 1}" for host in range(64)]
SWITCH = Path(__file__).resolve().parent.parent / "build/dev/bin/tileweave_delay_switch"
# From linux/if_tun.h: a tap with virtio headers, which may leave checksums and TCP's segments open.
TUNSETIFF, TUNSETOFFLOAD, TAP_FLAGS, OFFLOADS = 0x400454CA, 0x400454D0, 0x5002, 0x3


def _ip(*lines: str, space: str = "") -> str:
    command = ["ip", *["-n", space] * bool(space), "-s", "-j", "-batch", "-"]
    text = "\n".join(lines) + "\n"
    return subprocess.run(command, input=text, check=True, capture_output=True, text=True).stdout


def _mac(host: int) -> str:
    return f"02:77:00:00:00:{host:02x}"


class Hosts:
    """Two have a veth link, and more a bridge. With a one-way delay, our switch joins them."""

    def __init__(self, count: int = 2, microseconds: int = 0) -> None:
        if not 2 <= count <= len(ADDRESSES):
            raise ValueError(f"there are {count} hosts, but must be 2 to {len(ADDRESSES)}")
        self._delay = microseconds
        self._prefix = f"tw{secrets.token_hex(4)}"
        self._names = [f"{self._prefix}-{address}" for address in ADDRESSES[:count]]

    def __enter__(self) -> Hosts:
        with ExitStack() as stack:
            for name in (self._prefix, *self._names):
                _ip(f"netns add {name}")
                stack.callback(_ip, f"netns delete {name}")
            self._start_switch(stack) if self._delay else self._make_links()
            self._bring_up()
            # What mpirun uses in place of ssh. It tells hosts apart by their names.
            self._shell = Path(stack.enter_context(tempfile.TemporaryDirectory()), "shell")
            self._shell.write_text(
                f'#!/bin/sh\nhost=$1\nshift\nexec ip netns exec "{self._prefix}-$host" '
                'unshare --uts sh -c "hostname host${host##*.}; $*"\n'
            )
            self._shell.chmod(0o755)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def _make_links(self) -> None:
        link = f"link add {DEVICE} netns {{}} type veth peer name {{}} netns {{}}"
        if len(self._names) == 2:
            _ip(link.format(self._names[0], DEVICE, self._names[1]))
            return
        _ip(*(link.format(name, f"p{at}", self._prefix) for at, name in enumerate(self._names)))
        ports = (f"link set p{at} master hub up" for at in range(len(self._names)))
        _ip("link add hub up type bridge", *ports, space=self._prefix)

    def _start_switch(self, stack: ExitStack) -> None:
        taps = []
        for at, name in enumerate(self._names):
            taps.append(os.open("/dev/net/tun", os.O_RDWR))
            stack.callback(os.close, taps[-1])
            device = f"{self._prefix}-{at}"
            fcntl.ioctl(taps[-1], TUNSETIFF, struct.pack("16sH22x", device.encode(), TAP_FLAGS))
            fcntl.ioctl(taps[-1], TUNSETOFFLOAD, OFFLOADS)
            _ip(f"link set {device} netns {name} name {DEVICE}")
        words = map(str, [SWITCH, self._delay, *taps])
        stack.callback(stack.enter_context(subprocess.Popen(list(words), pass_fds=taps)).kill)

    def _bring_up(self) -> None:
        # All namespaces share one table of learnt neighbours, which 32 hosts would overflow.
        known = [
            f"neighbour add {ADDRESSES[at]} lladdr {_mac(at)} dev {DEVICE} nud permanent"
            for at in range(len(self._names))
        ]
        for at, name in enumerate(self._names):
            own = f"link set {DEVICE} address {_mac(at)} up"
            address = f"address add {ADDRESSES[at]}/24 dev {DEVICE}"
            _ip("link set lo up", own, address, *known[:at], *known[at + 1 :], space=name)
        # UCX skips a device until the kernel reports it as running, which can take a second.
        for name in self._names:
            for _ in range(100):
                if json.loads(_ip(f"link show {DEVICE}", space=name))[0]["operstate"] != "DOWN":
                    break
                time.sleep(0.05)

    def on(self, host: int) -> list[str]:
        """The words that run a command on a host."""
        return ["ip", "netns", "exec", self._names[host]]

    def mpirun(self, *ranks: int, prefix: Path | None = None, ucc: bool = False) -> list[str]:
        """The words that start so many ranks on each host. `prefix` has an Open MPI 5 to use."""
        slots = ",".join(f"{a}:{count}" for a, count in zip(ADDRESSES, ranks, strict=False))
        words = [*self.on(0), str(prefix / "bin/mpirun") if prefix else "mpirun"]
        words += ["--allow-run-as-root", "--bind-to", "none", "-H", slots]
        settings = {"plm_rsh_agent": str(self._shell), "pml": "ob1", "btl": "self,tcp"}
        settings |= {"oob_tcp_if_include": DEVICE, "btl_tcp_if_include": DEVICE}
        if sum(ranks) > len(os.sched_getaffinity(0)):
            settings["mpi_yield_when_idle"] = "1"
        if prefix:
            libraries = f"{prefix}/lib/libmpi.so.40:{prefix}/lib/libucp.so.0"
            words += ["--prtemca", "plm_ssh_agent", settings.pop("plm_rsh_agent")]
            words += ["--prefix", str(prefix)]
            words += ["-x", f"LD_PRELOAD={libraries}", "-x", "UCX_MEM_EVENTS=no"]
            words += ["-x", "UCX_LOG_FILE=stderr"]
        if ucc:
            settings |= {"coll_ucc_enable": "1", "coll_ucc_priority": "100"}
            words += ["-x", f"UCX_NET_DEVICES={DEVICE}", "-x", "UCX_TLS=tcp,self"]
            words += ["-x", "UCX_TCP_TX_SEG_SIZE=260K", "-x", "UCX_TCP_RX_SEG_SIZE=260K"]
        for name, value in settings.items():
            words += ["--mca", name, value]
        return [*words, "-x", f"TILEWEAVE_RENDEZVOUS=tcp://{ADDRESSES[0]}:29400"]

    def _queue(self, rule: str, names: list[str]) -> None:
        for name in names:
            words = ["tc", "-n", name, "qdisc", "replace", "dev", DEVICE, "root", *rule.split()]
            subprocess.run(words, check=True)

    def shape(self, megabits: int) -> None:
        """Limits what each host sends. The bucket holds one of the kernel's 64 KiB packets."""
        self._queue(f"tbf rate {megabits}mbit burst 72kb limit 8mb", self._names)

    def cut(self, host: int | None = None) -> None:
        """Drops every packet of that host, or of all, without anyone being told."""
        self._queue("pfifo limit 0", self._names if host is None else [self._names[host]])

    def mend(self, host: int) -> None:
        self._queue("pfifo limit 1000", [self._names[host]])

    def bytes_sent(self) -> list[int]:
        reports = (json.loads(_ip(f"link show {DEVICE}", space=name)) for name in self._names)
        return [report[0]["stats64"]["tx"]["bytes"] for report in reports]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", type=int, default=2, choices=range(2, 65), metavar="2..64")
    parser.add_argument("--mbits", type=int, help="what each host may send; by default, no limit")
    parser.add_argument("--delay", type=int, default=0, metavar="MICROSECONDS", help="one way")
    parser.add_argument("command", nargs="+")
    flags = parser.parse_args()
    if flags.delay < 0 or (flags.mbits is not None and flags.mbits < 1):
        parser.error("--delay must be at least 0, and --mbits at least 1")
    if flags.delay and not SWITCH.exists():
        parser.error(f"--delay needs {SWITCH}, which scripts/setup builds")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if os.geteuid() != 0:
        parser.error("network namespaces need root")
    job = os.environ | {"TILEWEAVE_WORLD_SIZE": str(flags.hosts)}
    job["TILEWEAVE_RENDEZVOUS"] = f"tcp://{ADDRESSES[0]}:29400"
    with Hosts(flags.hosts, flags.delay) as hosts, ExitStack() as stack:
        if flags.mbits:
            hosts.shape(flags.mbits)
        ranks = []
        for host in range(flags.hosts):
            own = job | {"TILEWEAVE_RANK": str(host)}
            ranks.append(subprocess.Popen([*hosts.on(host), *flags.command], env=own))
            stack.callback(stack.enter_context(ranks[-1]).kill)
        while None in (statuses := [rank.poll() for rank in ranks]) and not any(statuses):
            time.sleep(0.1)
        # The others get a moment to say why they fail too.
        time.sleep(2 * any(statuses))
        return int(any(statuses))


if __name__ == "__main__":
    sys.exit(main())
