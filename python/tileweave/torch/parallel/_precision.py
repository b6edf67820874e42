"""Decides the format of each layer's weights, and that of its inputs."""

from collections.abc import Collection
from typing import Any, NamedTuple

from torch import nn

from tileweave.torch._formats import ACTIVATION_FORMATS, TRAITS, WEIGHT_FORMATS
from tileweave.torch._quantized import Quantized
from tileweave.torch.parallel._experts import has_rows_of_outputs
from tileweave.torch.parallel._modules import Rounding
from tileweave.torch.tensors._frozen import format_of

# For rows that are no whole number of blocks. llama.cpp chooses the same, so that a name means the
# same size and accuracy in both.
_IF_RAGGED = {"q4_k": "q5_0", "q5_k": "q5_1", "q6_k": "q8_0"}


class Precision(NamedTuple):
    """The arguments `weight_format` and `activations`."""

    weights: str | None = None
    activations: str | None = None

    def check(self) -> None:
        for name, value, allowed in [
            ("weight_format", self.weights, WEIGHT_FORMATS),
            ("activations", self.activations, ["exact", *ACTIVATION_FORMATS]),
        ]:
            if value not in (None, *allowed):
                raise RuntimeError(f"{name} is {value!r}; it must be one of {', '.join(allowed)}")

    def as_stored(self) -> "Precision":
        """For a layer that the weight_format does not reach."""
        if self.weights is None or TRAITS[self.weights].interleaved:
            return Precision(None, self.activations)
        return Precision(None, self.activations or "exact")

    def of_vocabulary(self) -> "Precision":
        """Only GGUF's formats reach it, and with more bits, as it suffers most from rounding."""
        if self.weights is None or not TRAITS[self.weights].interleaved:
            return self.as_stored()
        return self._replace(weights="q8_0" if self.weights == "q8_0" else "q6_k")

    def formats_of(self, module: Any) -> dict[str, str]:
        """By the names of the weights that are to be frozen."""
        formats = {}
        for name, weight in _weights_of(module).items():
            depth = weight.shape[-1 if _is_transposed(module) else -2]
            if self.weights is not None:
                is_ragged = depth % TRAITS[self.weights].unit != 0
                formats[name] = (
                    _IF_RAGGED.get(self.weights, self.weights) if is_ragged else self.weights
                )
            elif format := stored_format(module, name):
                formats[name] = format
        return formats

    def unit_of(self, linear: Any) -> int:
        """How many of a layer's inputs must stay together. In another order, that is all."""
        if (format := self.formats_of(linear).get("weight")) is None:
            return 1
        source = getattr(linear.weight, "_source", None)
        if isinstance(source, Quantized) and source._storage == format and source.order is not None:
            return source._depth
        return TRAITS[format].unit

    def rounding_for(self, formats: Collection[str]) -> Rounding:
        if not formats or self.activations == "exact":
            return Rounding()
        if self.activations is not None:
            return Rounding(self.activations)
        # As a weight_format, int8 and MXFP4 are exact by default.
        is_for_blocks = self.weights is None or TRAITS[self.weights].interleaved
        if is_for_blocks and all(TRAITS[each].has_integer_codes for each in formats):
            return Rounding("q8", is_default=True)
        return Rounding()


def stored_format(module: Any, name: str = "weight") -> str | None:
    """That of a weight in its checkpoint, if the layer can keep it and the model's differs."""
    weight = module._parameters.get(name)
    source = getattr(weight, "_source", None)
    if isinstance(source, Quantized):
        return source._storage if source._transposed != _is_transposed(module) else None
    return None if source is None or source.dtype == weight.dtype else format_of(source)


def _is_transposed(module: nn.Module) -> bool:
    """Whether its weights are [...,N,K]."""
    return isinstance(module, nn.Linear | nn.Embedding) or has_rows_of_outputs(module)


def _weights_of(module: nn.Module) -> dict[str, Any]:
    dims = 2 if "weight" in module._parameters else 3
    return {name: p for name, p in module.named_parameters(recurse=False) if p.dim() == dims}
