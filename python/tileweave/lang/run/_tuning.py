"""The constants that `tileweave op tune` has found, which lie beside a kernel's source."""

import ast
import json
import platform
import re
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tileweave._files import write_atomically
from tileweave.lang.front._program import Source
from tileweave.lang.front._reads import Reads

_VERSION = 1
_MAX_BYTES = 1 << 20


def cpu_name() -> str:
    first = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
    parts = re.findall(
        r"^(?:vendor_id|cpu family|model|CPU implementer|CPU part)\s*: *(.*)", first, re.M
    )
    return " ".join([platform.machine(), *parts])


def path_of(source: Source) -> Path:
    return Path(source.function.__code__.co_filename).with_name("tuned.json")


def _key(source: Source) -> dict[str, Any]:
    checksum = zlib.crc32(ast.unparse(source.definition).encode())
    return {"kernel": source.signature.name, "cpu": cpu_name(), "source": checksum}


def _entries(path: Path) -> list[dict[str, Any]]:
    if not path.is_file():
        return []
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise ValueError(f"it has more than {_MAX_BYTES} bytes")
        stored = json.loads(path.read_bytes())
        if stored["version"] != _VERSION:
            raise ValueError(f"its version is {stored['version']!r}, but must be {_VERSION}")
        return [
            {key: entry[key] for key in ("kernel", "cpu", "source")}
            | {key: entry[key] for key in ["reads"] if key in entry}
            | {"constants": {**entry["constants"]}}
            for entry in stored["entries"]
        ]
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise ValueError(
            f"{path} cannot be read: {error!r}. Delete it, and run `tileweave op tune` again"
        ) from None


def _reads(source: Source) -> Reads:
    return source.reads(source.signature.defaults)


def _checksum(reads: Reads) -> int:
    return zlib.crc32(repr(reads.facts).encode(errors="replace"))


class Defaults:
    """A kernel's on this CPU. Tuned ones hold while it, and all that it reads, is as it was."""

    def __init__(self, source: Source, untuned: Mapping[str, Any]) -> None:
        self._source, self._untuned = source, untuned
        entries = _entries(path_of(source))
        key = _key(source) if entries else {}
        self._entry = next((each for each in entries if key.items() <= each.items()), None)
        self._known: tuple[Reads | None, dict[str, Any]] = None, dict(untuned)
        self.is_tuned = self._entry is not None
        if self._entry is not None:
            self._refresh(self._entry)

    def _refresh(self, entry: dict[str, Any]) -> dict[str, Any]:
        reads = _reads(self._source)
        # An entry that does not say what was read is taken to be for what is there at first.
        holds = entry.setdefault("reads", _checksum(reads)) == _checksum(reads)
        self._known = reads, {**self._untuned, **(entry["constants"] if holds else {})}
        return self._known[1]

    def current(self) -> dict[str, Any]:
        reads, values = self._known
        if reads is None or self._entry is None or reads.are_unchanged():
            return values
        return self._refresh(self._entry)


def store(source: Source, constants: Mapping[str, Any]) -> None:
    key, path = _key(source), path_of(source)
    others = [
        each
        for each in _entries(path)
        if (each["kernel"], each["cpu"]) != (key["kernel"], key["cpu"])
    ]
    entry = key | {"reads": _checksum(_reads(source)), "constants": dict(constants)}
    stored = {"version": _VERSION, "entries": [*others, entry]}
    write_atomically(path, json.dumps(stored, indent=2) + "\n")
