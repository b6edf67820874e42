"""The metadata and the tensors of a GGUF file, or of the parts that it is split into."""

import functools
import math
import os
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from tileweave.torch._block_tensor import GGUF_TYPES, BlockTensor, gguf_format
from tileweave.torch.tensors._stored import Box, StoredTensor, cut_box, standing_for

_MAGIC = b"GGUF"
_FLOATS = {"F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}
_PART = re.compile(r"(.*)-\d{5}-of-(\d{5})(\.gguf)", re.IGNORECASE)
# Far beyond any model, and small enough to walk through in seconds.
_MOST_ENTRIES = 1 << 16
_MOST_ELEMENTS = 1 << 22
_MOST_HEADER_BYTES = 1 << 28
# The keywords of Transformers that say where a file is.
FINDING = (
    "cache_dir",
    "force_download",
    "local_files_only",
    "proxies",
    "revision",
    "subfolder",
    "token",
)


def find_parts(name: str | os.PathLike[str], options: dict[str, Any]) -> list[str] | None:
    """The files in order, if the arguments of `from_pretrained` mean a GGUF file."""
    from transformers.utils.hub import cached_file

    file = options.get("gguf_file")
    if file is None and not _is_gguf(Path(name)):
        return None
    # As in Transformers, a `gguf_file` may be a path of its own.
    is_local = (
        file is None
        or Path(file).is_absolute()
        or (Path(file).is_file() and not Path(name, file).is_file())
    )
    given = os.fspath(name if file is None else file)
    parts = [given]
    if match := _PART.fullmatch(given):
        stem, count, suffix = match.groups()
        parts = [
            f"{stem}-{index + 1:05}-of-{count}{suffix}" for index in range(int(count))
        ] or parts
    if not is_local and not Path(name).is_dir():
        finding = {key: options[key] for key in FINDING if key in options}
        return [str(cached_file(name, part, **finding)) for part in parts]
    folder = Path() if is_local else Path(name, options.get("subfolder") or "")
    paths = [str(folder / Path(part).expanduser()) for part in parts]
    if missing := [path for path in paths if not Path(path).is_file()]:
        raise FileNotFoundError(f"there is no file {missing[0]}")
    return paths


def _is_gguf(path: Path) -> bool:
    """Some programs name their files by a hash alone."""
    if path.suffix.lower() == ".gguf":
        return not path.is_dir()
    return path.is_file() and _start_of(path) == _MAGIC


def _start_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(len(_MAGIC))


class GgufFiles:
    """Opening them checks every tensor's type and extent, and reads none."""

    def __init__(self, paths: list[str]) -> None:
        self.path = paths[0]
        self.metadata: dict[str, Any] = {}
        self.tensors: dict[str, StoredTensor] = {}
        for path in paths:
            try:
                self._open(path)
            except (ValueError, KeyError, OverflowError, struct.error) as error:
                raise RuntimeError(f"{path} is damaged: {error}") from None
        if (count := self.metadata.get("split.count") or 1) != len(paths):
            raise RuntimeError(
                f"{self.path} is one of {count} parts; they must be named as "
                f"NAME-00001-of-{count:0>5}.gguf"
            )

    def strings(self, key: str) -> list[bytes]:
        read = self.metadata.get(key)
        return read() if callable(read) else []

    def _open(self, path: str) -> None:
        if (start := _start_of(Path(path))) != _MAGIC:
            raise RuntimeError(f"{path} is no GGUF file: it begins with {start!r}")
        reader = _reader_class()(path)
        if reader.byte_order != "I":
            raise RuntimeError(f"{path} is big-endian; convert it with gguf-convert-endian")
        if path == self.path:
            self.metadata = {key: _value_of(field) for key, field in reader.fields.items()}
        room, used = len(reader.data) - reader.data_offset, 0
        for field in sorted(reader.tensor_fields, key=lambda field: int(field.parts[5][0])):
            dims, kind, offset = (
                field.parts[3].tolist(),
                int(field.parts[4][0]),
                int(field.parts[5][0]),
            )
            if field.name in self.tensors:
                raise ValueError(f"it has {field.name} twice")
            if offset < used:
                raise ValueError(f"{field.name} overlaps the tensor before it")
            name, shape = _layout(path, field.name, kind, dims[::-1])
            if (used := offset + math.prod(shape)) > room:
                raise RuntimeError(f"{path} is cut off within {field.name}")
            self.tensors[field.name] = _stored(path, int(reader.data_offset) + offset, name, shape)


def _layout(path: str, tensor: str, kind: int, dims: list[int]) -> tuple[str, tuple[int, ...]]:
    """The type's name, and the tensor's shape in bytes."""
    import gguf

    name = next((each.name for each in gguf.GGMLQuantizationType if each == kind), f"type {kind}")
    if name not in _FLOATS and gguf_format(name) is None:
        known = ", ".join([*_FLOATS, *GGUF_TYPES])
        raise RuntimeError(f"{path} has {tensor} as {name}; the types that are read are {known}")
    block, size = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType(kind)]
    if not (1 + (block > 1) <= len(dims) <= 4) or not all(dims) or dims[-1] % block:
        raise ValueError(f"{tensor} is {dims[:8]}, which is no shape of a {name} tensor")
    return name, (*dims[:-1], dims[-1] // block * size)


def _stored(path: str, offset: int, kind: str, shape: tuple[int, ...]) -> StoredTensor:
    import numpy as np

    dtype = _FLOATS.get(kind, torch.uint8)

    def read(box: Box, _files: dict[str, Any]) -> Tensor:
        # It is mapped anew for each parameter, or all that was read would stay resident.
        data = np.memmap(path, np.uint8, "c", offset, shape)
        return cut_box(torch.from_numpy(data).view(dtype), box)

    like = torch.empty(*shape[:-1], shape[-1] // dtype.itemsize, dtype=dtype, device="meta")
    data = StoredTensor(like, read)
    if kind not in _FLOATS:
        return standing_for(BlockTensor.from_gguf(data, kind))
    return data if dtype == torch.float32 else standing_for(data)


def _value_of(field: Any) -> Any:
    """An array of numbers is a list. One of strings is a function that reads them."""
    if field.types[0].name != "ARRAY":
        return field.contents()
    return field.parts[-1].tolist() if field.data else field.parts[-1]


@functools.cache
def _reader_class() -> Any:
    try:
        import gguf
    except ImportError:
        raise ImportError("a GGUF file needs the gguf package: pip install gguf") from None
    import numpy as np

    kinds = gguf.GGUFValueType

    class Reader(gguf.GGUFReader):
        """The package's own trusts every count, and makes objects for each token."""

        elements = 0

        def _get(self, offset: int, dtype: Any, count: int = 1, override_order: Any = None) -> Any:
            self._reach(offset + int(count) * np.dtype(dtype).itemsize)
            return super()._get(offset, dtype, count, override_order)

        def _reach(self, end: int) -> None:
            if end > min(len(self.data), _MOST_HEADER_BYTES):
                raise ValueError(f"its header reaches byte {end:,}, and it has {len(self.data):,}")

        def _build_fields(self, offs: int, count: int) -> int:
            return super()._build_fields(offs, _at_most(_MOST_ENTRIES, count, "keys"))

        def _build_tensor_info(self, offs: int, count: int) -> Any:
            return super()._build_tensor_info(offs, _at_most(_MOST_ENTRIES, count, "tensors"))

        def _build_tensors(self, start_offs: int, fields: Any) -> None:
            self.tensor_fields = fields

        def _get_field_parts(self, orig_offs: int, raw_type: int) -> Any:
            if raw_type != kinds.ARRAY:
                return super()._get_field_parts(orig_offs, raw_type)
            kind, first = kinds(int(self._get(orig_offs, np.uint32)[0])), orig_offs + 12
            count = int(self._get(orig_offs + 4, np.uint64)[0])
            self.elements = _at_most(_MOST_ELEMENTS, self.elements + count, "elements of arrays")
            if kind != kinds.STRING:
                numbers = self._get(first, self.gguf_scalar_to_np[kind], count)
                return 12 + numbers.nbytes, [numbers], [0], [kinds.ARRAY, kind]
            strings = functools.partial(_strings, self.data.data, first, count, self.byte_order)
            end = max((end for _, end in strings()), default=first)
            self._reach(end)
            return (
                end - orig_offs,
                [lambda: [bytes(x) for x, _ in strings()]],
                [],
                [kinds.ARRAY, kind],
            )

    return Reader


def _strings(data: memoryview, at: int, count: int, order: str) -> Iterator[tuple[memoryview, int]]:
    """Each, and where it ends."""
    length = struct.Struct("<Q" if order == "I" else ">Q").unpack_from
    for _ in range(count):
        start, at = at + 8, at + 8 + length(data, at)[0]
        yield data[start:at], at


def _at_most(limit: int, count: Any, what: str) -> int:
    if int(count) > limit:
        raise ValueError(f"its header states {int(count):,} {what}, and at most {limit:,} are read")
    return int(count)
