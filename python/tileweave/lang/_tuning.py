"""The constants that `tileweave op tune` has found, which lie beside a kernel's source."""

from __future__ import annotations

import ast
import json
import platform
import re
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tileweave._files import write_atomically
from tileweave.lang._program import Source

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
            | {"constants": {**entry["constants"]}}
            for entry in stored["entries"]
        ]
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise ValueError(
            f"{path} cannot be read: {error!r}. Delete it, and run `tileweave op tune` again"
        ) from None


def load(source: Source) -> dict[str, Any]:
    """Only those for this kind of CPU, and for the kernel as it is now written."""
    for entry in _entries(path_of(source)):
        if _key(source).items() <= entry.items():
            return dict(entry["constants"])
    return {}


def store(source: Source, constants: Mapping[str, Any]) -> None:
    key, path = _key(source), path_of(source)
    others = [
        each
        for each in _entries(path)
        if (each["kernel"], each["cpu"]) != (key["kernel"], key["cpu"])
    ]
    stored = {"version": _VERSION, "entries": [*others, key | {"constants": dict(constants)}]}
    write_atomically(path, json.dumps(stored, indent=2) + "\n")
