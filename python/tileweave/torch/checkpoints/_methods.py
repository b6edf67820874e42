"""Turns the tensors that a `quantization_config` describes into weights that keep their codes."""

import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tileweave.torch._arguments import MisfitError
from tileweave.torch._block_tensor import BlockTensor, order_of_groups, unpack_words
from tileweave.torch._quantized import MXTensor, Quantized
from tileweave.torch.checkpoints import _own
from tileweave.torch.tensors._stored import StoredTensor, cut_box, read_whole, standing_for

State = dict[str, Any]
Settings = dict[str, Any]
# Scales for rounding activations and caches, which are computed here in more bits than that.
_UNUSED = re.compile(r"\.(input|output|activation|q|k|v|kv)_(scale|zero_point)$")


class _Converter:
    """Takes a layer's tensors out of the state, and puts its weight in."""

    def __init__(self, state: State) -> None:
        self.state = state
        self.name = ""  # Of the weight in hand.
        self._shapes: dict[Any, Quantized] = {}

    def layers(self, suffix: str) -> list[str]:
        return [key.removesuffix(suffix) for key in self.state if key.endswith(suffix)]

    def put(
        self,
        name: str,
        make: Callable[..., Quantized],
        *keys: str,
        order: Tensor | None = None,
        facts: Any = None,
    ) -> None:
        """`make` runs on the tensors of those keys once the weight is read.

        Beyond their shapes, the result's depend only on the `facts`.
        """
        tensors = [self.state.pop(key) for key in keys]
        # To learn a result's shapes takes many operators, and most layers are alike.
        kind = (make.__code__, order is None, facts, *((x.shape, x.dtype) for x in tensors))
        if kind not in self._shapes:
            self._shapes[kind] = make(*tensors)
        like = self._shapes[kind]

        def part(field: str) -> StoredTensor:
            def read(box: Any, files: dict[str, Any]) -> Tensor:
                if name not in files:
                    files[name] = make(*(read_whole(x, files) for x in tensors))
                return cut_box(getattr(files[name], field), box)

            x = getattr(like, field)
            return StoredTensor(torch.empty(x.shape, dtype=x.dtype, device="meta"), read)

        codes = like._like(part("data"), part("scales"), like._depth)
        if order is not None:
            codes.order = order
        self.state[name] = standing_for(codes)


def _require(settings: Settings, key: str, *allowed: Any) -> Any:
    """The first that is allowed is the default."""
    value = settings.get(key) or allowed[0]
    value = value.lower() if isinstance(value, str) else value
    if value not in allowed:
        raise MisfitError(f"its {key} is {value!r}; it must be {' or '.join(map(repr, allowed))}")
    return value


def _awq(to: _Converter, settings: Settings) -> None:
    _require(settings, "bits", 4)
    _require(settings, "version" if "version" in settings else "format", "gemm")
    if settings.get("backend") == "llm-awq":
        raise MisfitError("its backend is 'llm-awq', whose layout is not known")
    for layer in to.layers(".qweight"):
        to.name, keys = layer, [f"{layer}.{part}" for part in ("qweight", "qzeros", "scales")]
        to.put(f"{layer}.weight", lambda *parts: BlockTensor.from_awq(*parts), *keys)


def _gptq(to: _Converter, settings: Settings) -> None:
    bits = _require(settings, "bits", 4, 8)
    key = "checkpoint_format" if "checkpoint_format" in settings else "format"
    version = 1 + (_require(settings, key, "gptq", "gptq_v2") == "gptq_v2")
    for unsupported in ("dynamic", "rotation", "adapter", "is_marlin_format"):
        _require(settings, unsupported, None)
    needs_order = settings.get("desc_act") and not settings.get("static_groups")
    for layer in to.layers(".qweight"):
        to.name, keys = layer, [f"{layer}.{part}" for part in ("qweight", "qzeros", "scales")]
        key = f"{layer}.g_idx"
        groups = to.state.pop(key) if needs_order else to.state.pop(key, None)
        groups = groups if groups is None else groups.read()
        size = settings.get("group_size", 128)
        order = None if groups is None or size == -1 else order_of_groups(groups, size)

        def make(*parts: Tensor, groups: Any = groups, size: int = size) -> Quantized:
            qweight, qzeros, scales = parts
            return BlockTensor.from_gptq(
                qweight, qzeros, scales, groups, bits=bits, group_size=size, version=version
            )

        to.put(f"{layer}.weight", make, *keys, order=order, facts=groups is None or len(groups))


def _fp8(to: _Converter, settings: Settings) -> None:
    down, across = settings.get("weight_block_size") or (128, 128)
    weights = [name for name, x in to.state.items() if x.is_floating_point() and x.itemsize == 1]
    for name in [name for name in weights if "_scale" not in name]:
        to.name = name
        scale = f"{name}_scale_inv" if f"{name}_scale_inv" in to.state else f"{name}_scale"
        to.put(
            name,
            lambda weight, scales: BlockTensor.from_fp8(weight, scales, (down, across)),
            name,
            scale,
        )


def _mxfp4(to: _Converter, _settings: Settings) -> None:
    """gpt-oss's experts, whose parameters are [E,K,N]."""
    for name in to.layers("_blocks"):
        to.name, keys = name, (f"{name}_blocks", f"{name}_scales")
        to.put(name, lambda *parts: MXTensor.from_gpt_oss(*parts).t(), *keys)


def _compressed_tensors(to: _Converter, settings: Settings) -> None:
    _require(settings, "transform_config", None)
    _require(settings.get("sparsity_config") or {}, "format", "dense")
    groups = [each for each in settings["config_groups"].values() if each.get("weights")]
    schemes = [each["weights"] for each in groups]
    formats = ("pack-quantized", "int-quantized", "float-quantized", "naive-quantized", "dense")
    for each in groups:
        _require({"format": each.get("format") or settings.get("format")}, "format", *formats)
        _require(
            each["weights"],
            "num_bits",
            *((8,) if each["weights"].get("type") == "float" else (4, 8)),
        )
    if any(each.get("type") != "float" and each.get("strategy") == "block" for each in schemes):
        raise MisfitError("its integers have scales by block; only FP8 may")
    blocks = [
        each.get("block_structure") or (1, each["group_size"])
        for each in schemes
        if each.get("type") == "float" and each.get("strategy") in ("block", "group")
    ]
    _fp8(to, {"weight_block_size": next(iter(blocks), None)})
    for layer in to.layers(".weight_scale"):
        to.name = layer
        if (
            f"{layer}.weight_packed" not in to.state
            and to.state[f"{layer}.weight"].is_floating_point()
        ):
            raise MisfitError("it has scales, but was saved without being compressed")
        _compressed_integers(to, layer, schemes)


def _compressed_integers(to: _Converter, layer: str, schemes: list[Settings]) -> None:
    """A layer's scheme is told by its shapes."""
    is_packed = f"{layer}.weight_packed" in to.state
    keys = [f"{layer}.weight{'_packed' * is_packed}", f"{layer}.weight_scale"]
    keys += [key] if (key := f"{layer}.weight_zero_point") in to.state else []
    stored, scales = to.state[keys[0]], to.state[keys[1]]
    rows, columns = (
        to.state.pop(f"{layer}.weight_shape").read().tolist() if is_packed else stored.shape
    )
    count = scales.shape[-1] if scales.dim() == 2 else 1
    fitting = {
        (each["num_bits"], size if count > 1 else columns)
        for each in schemes
        if each.get("type", "int") == "int"
        if count == -(-columns // (size := max(each.get("group_size") or 0, 0) or columns))
        if not is_packed or stored.shape[1] == -(-columns * each["num_bits"] // 32)
    }
    if len(fitting) != 1:
        raise MisfitError(f"{len(fitting)} of the config_groups fit the shapes of its tensors")
    ((bits, size),) = fitting
    key = f"{layer}.weight_g_idx"
    needs_order = all(each.get("actorder") in ("group", "dynamic", True) for each in schemes)
    groups = to.state.pop(key) if needs_order else to.state.pop(key, None)
    groups = groups if groups is None else groups.read()
    order = None if groups is None or bool((groups < 0).all()) else order_of_groups(groups, size)

    def make(codes: Tensor, scales: Any, zeros: Any = None) -> Quantized:
        codes = unpack_words(codes, bits)[:, :columns] if is_packed else codes
        if zeros is not None and zeros.dtype == torch.int32:
            zeros = unpack_words(zeros.mT, bits)[:, :rows].mT
        scales, zeros = (
            x if x is None else x.reshape(-1, count).expand(rows, -1) for x in (scales, zeros)
        )
        codes = codes if order is None else codes.index_select(1, order)
        return BlockTensor.from_groups(codes, scales, zeros, bits, size, order)

    to.put(f"{layer}.weight", make, *keys, order=order, facts=(columns, bits, size))


_METHODS: dict[str, Callable[[_Converter, Settings], None]] = {
    "awq": _awq,
    "gptq": _gptq,
    "fp8": _fp8,
    "fbgemm_fp8": _fp8,
    "mxfp4": _mxfp4,
    "compressed-tensors": _compressed_tensors,
    _own.METHOD: lambda to, settings: _own.decode_state(to.state, settings),
}


def is_known(settings: Any) -> bool:
    return isinstance(settings, dict) and str(settings.get("quant_method")).lower() in _METHODS


def convert(state: State, settings: Settings, where: str) -> None:
    """In place. It reads nothing but the small tensors that give shapes and orders."""
    method, to = settings["quant_method"].lower(), _Converter(state)
    for key in [key for key in state if method != _own.METHOD and _UNUSED.search(key)]:
        del state[key]
    try:
        _METHODS[method](to, settings)
    except KeyError as error:
        raise RuntimeError(f"{where} is stored by {method}, but lacks {error.args[0]}") from None
    except (RuntimeError, ValueError, TypeError) as error:
        within = f" at {to.name}" * bool(to.name)
        raise RuntimeError(f"{where} cannot be read as {method}{within}: {error}") from None
