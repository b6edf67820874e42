import torch
import torch.distributed as dist
from torch import Tensor


def exchanged(rows: Tensor, counts: Tensor, origins: Tensor, weights: Tensor) -> Tensor:
    """Sorts by rank, exchanges the counts, rows and choices, and sums each token's rows."""
    used = origins[: int(counts.sum())]
    order = used[:, 0].argsort(stable=True)
    sent = torch.bincount(used[:, 0], minlength=dist.get_world_size())
    received = torch.empty_like(sent)
    dist.all_to_all_single(received, sent)
    going, coming = sent.tolist(), received.tolist()
    back, slots = rows.new_empty(sum(coming), rows.shape[1]), used.new_empty(sum(coming))
    dist.all_to_all_single(slots, used[order, 1], coming, going)
    dist.all_to_all_single(back, rows.index_select(0, order), coming, going)
    slots, places = slots.sort()
    firsts = torch.searchsorted(slots, torch.arange(len(weights)) * weights.shape[1])
    factors = weights.flatten()[slots].to(rows.dtype)
    return torch.nn.functional.embedding_bag(
        places, back, firsts, mode="sum", per_sample_weights=factors
    )
