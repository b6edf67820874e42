"""Loads a checkpoint so that each rank reads only its own slices."""

import functools
import hashlib
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from tileweave.torch._groups import Place, place_in_or_alone
from tileweave.torch.checkpoints._checkpoint import Checkpoint
from tileweave.torch.parallel._lockstep import (
    exchange,
    on_all_ranks,
    require_same,
    take_first_random_state,
)
from tileweave.torch.parallel._modules import Rounding, become
from tileweave.torch.parallel._parallelize import agree_on_plan, apply_plan
from tileweave.torch.parallel._precision import Precision
from tileweave.torch.tensors._stored import StoredTensor

_NAME = "from_pretrained"


def from_pretrained(
    name_or_path: str | os.PathLike[str],
    *,
    weight_format: str | None = None,
    activations: str | None = None,
    group: dist.ProcessGroup | None = None,
    **kwargs: Any,
) -> Any:
    """The model of a folder, a Hub name or a GGUF file, sharded as by `parallelize`. Collective.

    It is in eval mode. Quantized weights stay as they are stored, and those of integers meet "q8"
    activations unless these are "exact".

    With no process group, this process has all of it. Other keywords go to Transformers.
    """
    place = place_in_or_alone(group)
    precision, checkpoint = Precision(weight_format, activations), Checkpoint()

    def load() -> Any:
        precision.check()
        return checkpoint.load(name_or_path, kwargs)

    take_first_random_state(place)  # For what ignore_mismatched_sizes leaves to chance.
    loaded = on_all_ranks(place, _NAME, load)
    model = loaded[0] if kwargs.get("output_loading_info") else loaded
    _require_same_files(place, checkpoint.files)
    root, chosen = agree_on_plan(model, place, _NAME, precision)
    if checkpoint.inputs is not None and precision == Precision():
        for name, layer in chosen.layers.items():
            layer.rounding = Rounding(**checkpoint.inputs.get(name, {}))

    def read() -> None:
        progress = functools.partial(_progress, place)
        apply_plan(root, chosen, place, progress)
        for module in model.modules():
            for parameter in module.parameters(recurse=False):
                if isinstance(parameter, StoredTensor):
                    become(parameter, parameter.read())
            for name, buffer in module.named_buffers(recurse=False):
                if isinstance(buffer, StoredTensor):
                    module._buffers[name] = buffer.read()

    with torch.inference_mode(False):
        on_all_ranks(place, _NAME, read)
    return loaded


def _progress(place: Place, layers: list[str]) -> Iterable[str]:
    from transformers.utils import logging

    shown: Iterable[str] = (
        logging.tqdm(layers, desc="Loading weights") if place.rank == 0 else layers
    )
    return shown


def _require_same_files(place: Place, files: list[str]) -> None:
    """No rank sees all the weights. So unless they have the very same files, they hash them."""
    paths = [Path(file).resolve() for file in files]
    # The Hub's cache names a file by its hash.
    marks = [
        path.name
        if re.fullmatch("[0-9a-f]{64}", path.name)
        else (path.stat().st_ino, path.stat().st_size, path.stat().st_ctime_ns)
        for path in paths
    ]
    if any(theirs != marks for theirs in exchange(place, _NAME, marks)):
        hashes = {f"the bytes of {Path(file).name}": _hash(Path(file)) for file in files}
        require_same(place, _NAME, hashes, "give all the same checkpoint")


def _hash(path: Path) -> str:
    hashed = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            hashed.update(block)
    return hashed.hexdigest()
