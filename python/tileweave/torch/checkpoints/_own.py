"""How `save_pretrained` stores a model's frozen weights. docs/checkpoints.md has the format."""

from typing import Any

from torch import Tensor

from tileweave.torch._arguments import FORMATS
from tileweave.torch._block_tensor import from_codes
from tileweave.torch._formats import TRAITS
from tileweave.torch._quantized import Quantized, check_version
from tileweave.torch.tensors._stored import standing_for

METHOD = "tileweave"
_VERSION = 1


def encode_state(
    state: dict[str, Any], formats: dict[str, str], inputs: dict[str, Any]
) -> tuple[dict[str, Tensor], dict[str, Any] | None]:
    """The tensors to store, and the `quantization_config` if they need one."""
    tensors = {}
    weights: dict[str, Any] = {}
    for name, value in state.items():
        if not isinstance(value, Quantized):
            tensors[name] = value
            if (format := formats.get(name)) != "fp32" and format == FORMATS.get(value.dtype, ""):
                weights[name] = {"format": format}
        else:
            facts = {"columns": value._depth, "transposed": value._transposed}
            weights[name] = {"format": value._storage, **facts}
            # In a shape that no parameter has, or Transformers could take the codes for values.
            tensors[name] = value.data.unsqueeze(0).contiguous()
            tensors[f"{name}_scales"] = value.scales.contiguous()
            if value.order is not None:
                tensors[f"{name}_order"] = value.order.contiguous()
    description = {"quant_method": METHOD, "version": _VERSION, "inputs": inputs}
    return tensors, description | {"weights": weights} if weights or inputs else None


def decode_state(state: dict[str, Any], description: dict[str, Any]) -> None:
    check_version("checkpoint", description, _VERSION)
    for name, facts in description["weights"].items():
        if (format := facts["format"]) not in TRAITS or not TRAITS[format].for_weights:
            raise RuntimeError(f"{name} has the format {format!r}, which is not known")
        if not TRAITS[format].is_quantized:
            state[name] = standing_for(state[name])
            continue
        order = state.pop(f"{name}_order", None)
        data, scales = state[name].squeeze(0), state.pop(f"{name}_scales")
        codes = from_codes(
            data, scales, format, facts["columns"], order if order is None else order.read()
        )
        state[name] = standing_for(codes.t() if facts["transposed"] else codes)
