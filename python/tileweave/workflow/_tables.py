"""Reads a TOML file so that every complaint names its key."""

from __future__ import annotations

import codecs
import difflib
import sys
from pathlib import Path
from typing import Any

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_MAX_BYTES = 1 << 16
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
        content = path.read_bytes()
        wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        try:
            lines = (
                content.decode("utf-16" if wide else "utf-8-sig")
                .replace("\r\n", "\n")
                .replace("\r", "\n")
            )
            return cls(tomllib.loads(lines), f"{path}: ")
        except UnicodeError as error:
            raise InputError(f"{path} must be saved as UTF-8: {error}") from None
        except ValueError as error:
            raise InputError(f"{path} is not TOML: {error}") from None
        except RecursionError:
            raise InputError(f"{path} nests too deep") from None

    def names(self) -> list[str]:
        return list(self._entries)

    def error(self, key: str, rule: str) -> InputError:
        found = (
            f"is {self._entries[key]!r:.200}, but" if key in self._entries else "is missing, and"
        )
        return InputError(f"{self._where}{key} {found} {rule}")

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
                    f"{self._where}{key} is unknown; did you mean {' or '.join(known)}?"
                )
