"""Loads a Transformers checkpoint so that each rank reads only its own slices."""

import functools
import hashlib
import os
import re
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import torch.distributed as dist

from tileweave.torch._groups import Place, place_alone, place_in
from tileweave.torch.parallel._lockstep import (
    exchange,
    on_all_ranks,
    require_same,
    take_first_random_state,
)
from tileweave.torch.parallel._modules import become
from tileweave.torch.parallel._parallelize import agree_on_plan, apply_plan, check_formats
from tileweave.torch.tensors._stored import StoredTensor, open_tensors

_NAME = "from_pretrained"
_PLACING = ("device_map", "tp_plan", "tp_size", "device_mesh", "distributed_config")
_FINDING = ["cache_dir", "force_download", "local_files_only", "proxies", "revision", "subfolder"]
_FINDING += ["token", "trust_remote_code", "gguf_file"]
_ONE_AT_A_TIME = threading.Lock()


def from_pretrained(
    name_or_path: str | os.PathLike[str],
    *,
    weight_format: str | None = None,
    activations: str | None = None,
    group: dist.ProcessGroup | None = None,
    **kwargs: Any,
) -> Any:
    """The model of a folder or a Hub name, sharded as by `parallelize`, in eval mode. Collective.

    With no process group, this process has all of it. Other keywords go to Transformers.
    """
    place = place_alone() if group is None and not dist.is_initialized() else place_in(group)
    files: list[str] = []

    def load() -> Any:
        check_formats(weight_format, activations)
        return _load_lazily(name_or_path, kwargs, files)

    take_first_random_state(place)  # For what ignore_mismatched_sizes leaves to chance.
    loaded = on_all_ranks(place, _NAME, load)
    model = loaded[0] if kwargs.get("output_loading_info") else loaded
    _require_same_files(place, files)
    root, chosen = agree_on_plan(model, place, _NAME, weight_format, activations)

    def read() -> None:
        progress = functools.partial(_progress, place)
        apply_plan(root, chosen, place, weight_format, activations, progress)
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


def _class_of(name: Any, options: dict[str, Any]) -> Any:
    """That of the checkpoint, so that a classifier stays one."""
    import transformers

    config = options.get("config")
    if not isinstance(config, transformers.PreTrainedConfig):
        finding = {key: options[key] for key in _FINDING if key in options}
        config = transformers.AutoConfig.from_pretrained(config or name, **finding)
    own = (
        None if getattr(config, "auto_map", None) else next(iter(config.architectures or ()), None)
    )
    return getattr(transformers, own or "", transformers.AutoModelForCausalLM)


def _load_lazily(name: Any, options: dict[str, Any], files: list[str]) -> Any:
    """Transformers' own loading, but of tensors that are not read yet. Notes their `files`."""
    from transformers import PreTrainedModel, core_model_loading

    if placing := [key for key in _PLACING if options.get(key) not in (None, "cpu")]:
        raise RuntimeError(f"{_NAME} places the weights itself; leave out {placing[0]}")
    load, thread = PreTrainedModel._load_pretrained_model, threading.get_ident()

    def load_stored(
        model: Any, state: Any, paths: Any, config: Any, *rest: Any, **more: Any
    ) -> Any:
        if threading.get_ident() != thread or files or state is not None:
            return load(model, state, paths, config, *rest, **more)
        files.extend(paths)
        homes: dict[str, str] = {}
        if paths[0].endswith(".safetensors") and config.hf_quantizer is None:
            stored = {path: open_tensors(path) for path in paths}
            state = {key: tensor for each in stored.values() for key, tensor in each.items()}
            homes = {key: path for path, each in stored.items() for key in each}
        with mock.patch.object(core_model_loading, "tqdm", lambda steps, **_: steps):
            report, *others = load(model, state, paths, config, *rest, **more)
        if report.mismatched_keys and not config.ignore_mismatched_sizes:
            key, stored_shape, shape = min(report.mismatched_keys)
            raise RuntimeError(
                f"{homes.get(key, _location(paths))} has {key} as {list(stored_shape)}, but by "
                f"config.json it is {list(shape)}"
            )
        if report.conversion_errors:
            key = min(report.conversion_errors)
            raise RuntimeError(f"the tensors in {_location(paths)} do not add up to {key}")
        return report, *others

    with (
        _ONE_AT_A_TIME,
        mock.patch.object(PreTrainedModel, "_load_pretrained_model", staticmethod(load_stored)),
        torch.inference_mode(False),
    ):
        asked = options | {"output_loading_info": True}
        model, report = _class_of(name, options).from_pretrained(name, **asked)
    if missing := sorted(report["missing_keys"]):
        more = f" and {len(missing) - 1} more" * (len(missing) > 1)
        raise RuntimeError(f"{_location(files) if files else name} lacks {missing[0]}{more}")
    return (model, report) if options.get("output_loading_info") else model


def _location(paths: list[str]) -> str:
    return paths[0] if len(paths) == 1 else os.path.commonpath(paths)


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
