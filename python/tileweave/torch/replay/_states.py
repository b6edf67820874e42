"""The states of recurrent and convolutional layers, which Transformers' own cache layers hold."""

import copy
from typing import Any, NamedTuple

import torch
from transformers.cache_utils import LinearAttentionCacheLayerMixin

HELD = ("conv_states", "recurrent_states")


class State(NamedTuple):
    """A sequence's row of a DynamicCache that has so many."""

    cache: Any
    row: int
    rows: int


def joined(states: list[State]) -> Any:
    """A new cache with those rows."""
    first = states[0].cache
    cache = copy.copy(first)
    cache.layers = [copy.copy(layer) for layer in first.layers]
    for index, layer in enumerate(cache.layers):
        if not is_recurrent(layer):
            continue
        fields = vars(layer)
        fields.update({name: copy.deepcopy(x) for name, x in fields.items() if name not in HELD})
        for name in HELD:
            parts = [(getattr(each.cache.layers[index], name), each.row) for each in states]
            fields[name] = {
                key: value if value is None else torch.stack([own[key][row] for own, row in parts])
                for key, value in fields[name].items()
            }
    return cache


def is_recurrent(layer: Any) -> bool:
    return isinstance(layer, LinearAttentionCacheLayerMixin)
