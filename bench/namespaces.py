"""Two hosts on one machine: network namespaces joined by a veth link. Needs root."""

from __future__ import annotations

import json
import secrets
import subprocess
import tempfile
import time
from pathlib import Path

DEVICE = "link0"
ADDRESSES = ["10.77.0.1", "10.77.0.2"]


def _ip(words: str) -> str:
    return subprocess.run(["ip", *words.split()], check=True, capture_output=True, text=True).stdout


class Hosts:
    def __enter__(self) -> Hosts:
        prefix = f"tileweave-{secrets.token_hex(4)}"
        self._names = [f"{prefix}-{address}" for address in ADDRESSES]
        self._folder = tempfile.TemporaryDirectory()
        try:
            self._build()
        except BaseException:
            self.__exit__()
            raise
        # What mpirun uses in place of ssh. It tells hosts apart by their names.
        self._shell = Path(self._folder.name) / "shell"
        self._shell.write_text(
            '#!/bin/sh\nhost=$1\nshift\nexec ip netns exec "' + prefix + '-$host" '
            'unshare --uts sh -c "hostname second; $*"\n'
        )
        self._shell.chmod(0o755)
        return self

    def _build(self) -> None:
        first, second = self._names
        for name in self._names:
            _ip(f"netns add {name}")
        _ip(f"link add {DEVICE} netns {first} type veth peer name {DEVICE} netns {second}")
        for name, address in zip(self._names, ADDRESSES, strict=True):
            _ip(f"-n {name} address add {address}/24 dev {DEVICE}")
            _ip(f"-n {name} link set lo up")
            _ip(f"-n {name} link set {DEVICE} up")
        # UCX skips a device until the kernel reports it as running, which can take a second.
        for _ in range(100):
            if all("state UP" in _ip(f"-n {name} link show {DEVICE}") for name in self._names):
                break
            time.sleep(0.05)

    def __exit__(self, *_: object) -> None:
        for name in self._names:
            subprocess.run(["ip", "netns", "delete", name], check=False, capture_output=True)
        self._folder.cleanup()

    def on(self, host: int) -> list[str]:
        """The words that run a command on a host."""
        return ["ip", "netns", "exec", self._names[host]]

    def mpirun(self, *ranks: int) -> list[str]:
        """The words that start so many ranks on each host."""
        slots = ",".join(f"{a}:{count}" for a, count in zip(ADDRESSES, ranks, strict=True))
        words = [*self.on(0), "mpirun", "--allow-run-as-root", "--bind-to", "none", "-H", slots]
        settings = {"plm_rsh_agent": str(self._shell), "pml": "ob1", "btl": "self,tcp"}
        settings |= {"oob_tcp_if_include": DEVICE, "btl_tcp_if_include": DEVICE}
        for name, value in settings.items():
            words += ["--mca", name, value]
        return [*words, "-x", f"TILEWEAVE_RENDEZVOUS=tcp://{ADDRESSES[0]}:29400"]

    def shape(self, megabits: int) -> None:
        """Limits each direction. The bucket holds one of the kernel's 64 KiB packets."""
        for name in self._names:
            rule = f"tbf rate {megabits}mbit burst 72kb limit 8mb"
            _ip(f"netns exec {name} tc qdisc replace dev {DEVICE} root {rule}")

    def cut(self) -> None:
        """Drops every packet, without either side being told."""
        for name in self._names:
            _ip(f"netns exec {name} tc qdisc replace dev {DEVICE} root pfifo limit 0")

    def bytes_sent(self) -> list[int]:
        reports = (json.loads(_ip(f"-n {name} -s -j link show {DEVICE}")) for name in self._names)
        return [report[0]["stats64"]["tx"]["bytes"] for report in reports]
