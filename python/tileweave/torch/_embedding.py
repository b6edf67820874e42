"""An embedding whose vocabulary is divided among the ranks."""

import torch.distributed as dist
from torch import Tensor, nn

from tileweave.torch._adapter import ops
from tileweave.torch._groups import shard_of
from tileweave.torch._operators import check_tokens, sum_over_ranks
from tileweave.torch._sharded import Shard, ShardedLayer


class VocabularyParallelEmbedding(ShardedLayer):
    """Also checks that all ranks have the same ids, or a sharded model would give nonsense."""

    def __init__(self, whole: nn.Embedding, group: dist.ProcessGroup | None) -> None:
        super().__init__(group)
        _, rank, size = self._place
        self.num_embeddings = whole.num_embeddings
        self.embedding_dim = whole.embedding_dim
        self.padding_idx = whole.padding_idx
        own = shard_of(self.num_embeddings, size, rank)
        self._first, self._count = own.start, len(own)
        padding = whole.padding_idx
        self._own_padding = padding - own.start if padding is not None and padding in own else None
        self._hold("weight", whole.weight, Shard(0, self.num_embeddings, [own]))

    def forward(self, ids: Tensor) -> Tensor:
        group_name = self._place[0]
        check_tokens(ids, self.num_embeddings, group_name)
        local = ids - self._first
        index = local.clamp(0, self._count - 1)
        packed = self._packed_weight(may_pack=False)  # Only a tied output layer packs it.
        if packed is None:
            rows = nn.functional.embedding(index, self.weight, self._own_padding)
        else:
            rows = ops._gather_columns.default(packed, self.embedding_dim, index, self.weight.dtype)
        own_rows = rows.masked_fill((index != local).unsqueeze(-1), 0)
        out: Tensor = sum_over_ranks(own_rows, group_name)
        return out

    def extra_repr(self) -> str:
        return f"{self.num_embeddings}, {self.embedding_dim}, shard={list(self.weight.shape)}"
