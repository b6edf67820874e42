"""An embedding whose vocabulary is divided among the ranks."""

from typing import Any

import torch
from torch import Tensor, nn

from tileweave.torch._adapter import ops
from tileweave.torch._operators import check_tokens, sum_over_ranks
from tileweave.torch.parallel._modules import ShardedModule, mixed, shard_parameter
from tileweave.torch.tensors._shard import Shard
from tileweave.torch.tensors._sharded import operand_of


class VocabularyParallelEmbedding(ShardedModule, nn.Embedding):
    _shard: Shard

    def forward(self, input: Tensor) -> Tensor:
        (own,), group = self._shard.runs, self._shard.place.group
        check_tokens(input, self._shard.total, group)
        local = input - own.start
        index = local.clamp(0, self._shard.count - 1)
        weight, padding = self.weight, self.padding_idx
        table = operand_of(weight, self._shard, True, packs=False)  # A tied output layer packs it.
        if table.dtype == torch.uint8:
            rows = ops._gather_columns.default(table, self.embedding_dim, index, weight.dtype)
        else:
            if padding is not None:
                padding = padding - own.start if own.start <= padding < own.stop else None
            rows = nn.functional.embedding(index, table.mT, padding)
        out: Tensor = sum_over_ranks(rows.masked_fill((index != local).unsqueeze(-1), 0), group)
        return out

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, shard={[self._shard.count, self.embedding_dim]}"


def divide_embedding(layer: Any, vocabulary: Shard, format: str | None) -> None:
    """In place. A subclass, which scales the rows for instance, stays in front."""
    kind: type = type(layer)
    if kind is nn.Embedding:
        layer.__class__ = VocabularyParallelEmbedding
    elif not isinstance(layer, VocabularyParallelEmbedding):
        layer.__class__ = mixed(kind, VocabularyParallelEmbedding, kind.__name__)
    layer._shard = vocabulary
    shard_parameter(layer.weight, vocabulary, format)
