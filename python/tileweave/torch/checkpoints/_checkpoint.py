"""Transformers' own loading, but of tensors that are not read yet."""

import os
import threading
from collections.abc import Collection
from typing import Any
from unittest import mock

import torch

from tileweave.torch.checkpoints import _methods, _own
from tileweave.torch.checkpoints._gguf import FINDING, GgufFiles, find_parts
from tileweave.torch.checkpoints._gguf_models import GgufModel
from tileweave.torch.checkpoints._safetensors import open_tensors

_PLACING = ("device_map", "tp_plan", "tp_size", "device_mesh", "distributed_config")
_FINDING = (*FINDING, "trust_remote_code")
_ONE_AT_A_TIME = threading.Lock()


class Checkpoint:
    """After `load`, it knows its `files`, and how a saved model rounded its layers' `inputs`."""

    def __init__(self) -> None:
        self.files: list[str] = []
        self.inputs: dict[str, Any] | None = None
        self._thread = threading.get_ident()
        self._quantization: dict[str, Any] | None = None
        self._is_gguf = False

    def load(self, name: Any, options: dict[str, Any]) -> Any:
        """What `from_pretrained` gives, with stored tensors for parameters."""
        from transformers import PreTrainedModel, modeling_utils

        if placing := [key for key in _PLACING if options.get(key) not in (None, "cpu")]:
            raise RuntimeError(f"from_pretrained places the weights itself; leave out {placing[0]}")
        asked = options | {"output_loading_info": True}
        if (parts := find_parts(name, options)) is None:
            kind, given = _class_of(name, options), name
        else:
            given, (kind, asked) = None, self._open_gguf(parts, asked)
        with _ONE_AT_A_TIME, torch.inference_mode(False):
            self._load_weights = PreTrainedModel._load_pretrained_model
            self._get_quantizer = vars(modeling_utils)["get_hf_quantizer"]
            with (
                mock.patch.object(PreTrainedModel, "_load_pretrained_model", self._load_stored),
                mock.patch.object(modeling_utils, "get_hf_quantizer", self._take_quantization),
            ):
                model, report = kind.from_pretrained(given, **asked)
        _refuse_missing(_location(self.files) if self.files else name, report["missing_keys"])
        if parts is not None:
            model.name_or_path = model.config.name_or_path = str(name)
        return (model, report) if options.get("output_loading_info") else model

    def _open_gguf(self, parts: list[str], options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        import transformers

        self.files, self._is_gguf = parts, True
        stored = GgufModel(GgufFiles(parts))
        rest = {key: x for key, x in options.items() if key not in (*_FINDING, "gguf_file")}
        if not isinstance(config := rest.pop("config", None), transformers.PreTrainedConfig):
            settings = stored.settings()
            kind = transformers.CONFIG_MAPPING[settings.pop("model_type")]
            own = [key for key in rest if hasattr(kind, key) and "dtype" not in key]
            config = kind(**settings | {key: rest.pop(key) for key in own})
        # llama.cpp computes in FP32 too. The weights stay as narrow as they are.
        dtype = rest.pop("dtype", None) or rest.pop("torch_dtype", None) or "auto"
        rest |= {"dtype": torch.float32 if dtype == "auto" else dtype, "state_dict": stored.state()}
        return transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)], rest | {"config": config}

    def _take_quantization(self, config: Any, asked: Any, *rest: Any, **more: Any) -> Any:
        """Transformers then builds the model as if it were not quantized."""
        if threading.get_ident() == self._thread and asked is None:
            for each in (config, config.get_text_config(decoder=True)):
                if _methods.is_known(getattr(each, "quantization_config", None)):
                    self._quantization = self._quantization or each.quantization_config
                    del each.quantization_config
        return self._get_quantizer(config, asked, *rest, **more)

    def _load_stored(
        self, model: Any, state: Any, paths: Any, config: Any, *rest: Any, **more: Any
    ) -> Any:
        from transformers import core_model_loading

        if threading.get_ident() != self._thread:
            return self._load_weights(model, state, paths, config, *rest, **more)
        homes: dict[str, str] = {}
        if state is None and not self.files:
            self.files = list(paths)
            if paths[0].endswith(".safetensors") and config.hf_quantizer is None:
                stored = {path: open_tensors(path) for path in paths}
                state = {key: tensor for each in stored.values() for key, tensor in each.items()}
                homes = {key: path for path, each in stored.items() for key in each}
            if self._quantization is not None:
                self._convert(state, self._quantization)
        with mock.patch.object(core_model_loading, "tqdm", lambda steps, **_: steps):
            report, *others = self._load_weights(model, state, paths, config, *rest, **more)
        where = _location(self.files or ["the state"])
        if report.mismatched_keys and not config.ignore_mismatched_sizes:
            key, stored_shape, shape = min(report.mismatched_keys)
            raise RuntimeError(
                f"{homes.get(key, where)} has {key} as {list(stored_shape)}, but by "
                f"{'its metadata' if self._is_gguf else 'config.json'} it is {list(shape)}"
            )
        if report.conversion_errors:
            raise RuntimeError(
                f"the tensors in {where} do not add up to {min(report.conversion_errors)}"
            )
        if self._is_gguf:  # Before Transformers makes them, at the size that the header says.
            _refuse_missing(where, report.missing_keys - model.all_tied_weights_keys.keys())
        for key in sorted(report.unexpected_keys):
            if not self._quantization and key.endswith(("weight_scale", "weight_scale_inv")):
                raise RuntimeError(f"{where} has {key}, but config.json has no quantization_config")
            if self._is_gguf or (self._quantization and _would_matter(model, key, state.get(key))):
                raise RuntimeError(f"{where} has {key}, which {type(model).__name__} lacks")
        return report, *others

    def _convert(self, state: Any, settings: dict[str, Any]) -> None:
        if state is None:
            raise RuntimeError(f"{self.files[0]} is quantized, and so must be a safetensors file")
        _methods.convert(state, settings, _location(self.files))
        if settings["quant_method"] == _own.METHOD:
            self.inputs = settings["inputs"]


def _refuse_missing(where: str, keys: Collection[str]) -> None:
    if keys:
        raise RuntimeError(
            f"{where} lacks {min(keys)}" + f" and {len(keys) - 1} more" * (len(keys) > 1)
        )


def _would_matter(model: Any, key: str, spare: Any) -> bool:
    """Whether a quantizer has moved a part of a layer there. Some give all layers a bias of 0."""
    module, _, name = key.rpartition(".")
    if name == "bias" and spare is not None and not spare.read().any():
        return False
    try:
        model.get_submodule(module)
    except AttributeError:
        return name == "scales"
    return name != "inv_freq"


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


def _location(paths: list[str]) -> str:
    return paths[0] if len(paths) == 1 else os.path.commonpath(paths) or paths[0]
