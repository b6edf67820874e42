"""The tensors of a safetensors file."""

import json
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from tileweave.torch.tensors._stored import Box, StoredTensor, cut_box


def open_tensors(path: str) -> dict[str, StoredTensor]:
    from safetensors import SafetensorError, safe_open
    from safetensors.torch import _getdtype

    def stored(name: str, part: Any) -> StoredTensor:
        def read(box: Box, files: dict[str, Any]) -> Tensor:
            # The file is mapped anew for each parameter, or all that was read would stay resident.
            if path not in files:
                files[path] = safe_open(path, "pt")
            return cut_box(files[path].get_tensor(name), box)

        dtype = _getdtype(part.get_dtype())
        return StoredTensor(torch.empty(part.get_shape(), dtype=dtype, device="meta"), read)

    try:
        with safe_open(path, "pt") as file:
            return {name: stored(name, file.get_slice(name)) for name in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise RuntimeError(f"{path} {_damage(Path(path)) or f'is damaged: {error}'}") from None


def _damage(path: Path) -> str | None:
    """Names the tensor at which a file is cut off, which the library's error does not."""
    size = path.stat().st_size
    with path.open("rb") as file:
        room = size - 8 - (length := int.from_bytes(file.read(8), "little"))
        try:
            header = json.loads(file.read(length)) if room >= 0 and length < 1 << 27 else {}
            ends = sorted(
                (v["data_offsets"][1], k) for k, v in header.items() if k != "__metadata__"
            )
            return next(f"is cut off within {name}" for end, name in ends if end > room)
        except (ValueError, LookupError, TypeError, AttributeError, StopIteration):
            return None
