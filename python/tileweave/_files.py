"""Writes files so that a reader sees the old content or the new, and nothing between."""

import tempfile
from pathlib import Path


def write_atomically(path: Path, content: str | bytes) -> None:
    target = path.resolve()
    try:
        with tempfile.TemporaryDirectory(dir=target.parent) as folder:
            draft = Path(folder) / target.name
            draft.write_bytes(
                content.encode(errors="replace") if isinstance(content, str) else content
            )
            draft.replace(target)
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror}") from None
