"""Reads a TOML file so that every complaint names its key."""

from __future__ import annotations

import difflib
import json
import re
import sys
from pathlib import Path
from typing import Any

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_MAX_BYTES, _MAX_DEPTH, _MAX_ENTRIES, _MAX_BITS = 1 << 16, 16, 256, 128
# The parser takes time and memory by the square of a key's parts.
_LONG_KEY = re.compile(
    rf"""(?:\.[ \t]*(?:[\w-]+|"(?:[^"\\\n]|\\.)*"|'[^'\n]*')[ \t]*){{{4 * _MAX_DEPTH}}}"""
)
_KINDS = {
    str: "a string",
    int: "an integer",
    float: "a number",
    bool: "true or false",
    list: "a list",
    dict: "a table",
}


class InputError(Exception):
    """What the user gave breaks a rule."""


def _check_limits(value: Any, path: Path, keys: tuple[str, ...] = (), depth: int = 0) -> None:
    where = f"{path}: {'.'.join(keys):.200}" if keys else str(path)
    if depth > _MAX_DEPTH:
        raise InputError(f"{where} nests too deep: more than {_MAX_DEPTH} levels")
    if isinstance(value, int) and value.bit_length() > _MAX_BITS:
        raise InputError(f"{where} has an integer of more than {_MAX_BITS} bits")
    if isinstance(value, dict | list):
        if len(value) > _MAX_ENTRIES:
            raise InputError(f"{where} has {len(value)} entries, but may have {_MAX_ENTRIES}")
        for key in value:
            inner = (
                (value[key], path, (*keys, key)) if isinstance(value, dict) else (key, path, keys)
            )
            _check_limits(*inner, depth + 1)


class Table:
    def __init__(self, entries: dict[str, Any], where: str) -> None:
        self._entries, self._where = entries, where
        self._asked: list[str] = []

    @classmethod
    def read(cls, path: Path) -> Table:
        if not path.is_file():
            raise InputError(f"{path} is missing; `tileweave op new` writes one to start from")
        if path.stat().st_size > _MAX_BYTES:
            raise InputError(f"{path} has more than {_MAX_BYTES} bytes")
        try:
            text = path.read_text(json.detect_encoding(path.read_bytes()))
            if _LONG_KEY.search(text):
                raise InputError(f"{path} nests too deep: a key has over {_MAX_DEPTH} parts")
            entries = tomllib.loads(text)
        except UnicodeError as error:
            raise InputError(f"{path} must be saved as UTF-8: {error}") from None
        except ValueError as error:
            raise InputError(f"{path} is not TOML: {error!s:.300}") from None
        except RecursionError:
            raise InputError(f"{path} nests too deep") from None
        _check_limits(entries, path)
        return cls(entries, f"{path}: ")

    def names(self) -> list[str]:
        return list(self._entries)

    def error(self, key: str, rule: str) -> InputError:
        found = (
            f"is {self._entries[key]!r:.200}, but" if key in self._entries else "is missing, and"
        )
        return InputError(f"{self._where}{key:.200} {found} {rule}")

    def get(self, key: str, kind: type, default: Any = ...) -> Any:
        self._asked.append(key)
        if key not in self._entries and default is not ...:
            return default
        value = self._entries.get(key)
        if type(value) is not kind and (kind, type(value)) != (float, int):
            raise self.error(key, f"must be {_KINDS[kind]}")
        return value

    def items(self, key: str, kind: type | None = None, default: Any = ...) -> list[Any]:
        """A list, of which a single value is the short form."""
        value = self.get(key, type(self._entries[key]) if key in self._entries else list, default)
        values = value if isinstance(value, list) else [value]
        if (not values and default is ...) or any(
            kind and type(each) is not kind for each in values
        ):
            raise self.error(key, f"must list values{f', each {_KINDS[kind]}' if kind else ''}")
        return values

    def table(self, key: str, default: Any = ...) -> Table:
        return Table(self.get(key, dict, default), f"{self._where}{key}.")

    def values(self) -> dict[str, Any]:
        return dict(self._entries)

    def close(self) -> None:
        for key in self._entries:
            if key not in self._asked:
                known = difflib.get_close_matches(key.lower(), self._asked, 1) or dict.fromkeys(
                    self._asked
                )
                raise InputError(
                    f"{self._where}{key:.200} is unknown; did you mean {' or '.join(known)}?"
                )
