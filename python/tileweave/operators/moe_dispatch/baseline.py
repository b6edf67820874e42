import torch
import torch.distributed as dist
from torch import Tensor


def sorted_twice(
    x: Tensor, expert_ids: Tensor, experts: int, capacity: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Sorts by expert, exchanges the counts, rows and slots, and sorts what came by expert."""
    ranks, ids = dist.get_world_size(), expert_ids.flatten()
    histogram = torch.bincount(ids + 1, minlength=ranks * experts + 1)
    slots = ids.argsort(stable=True)[int(histogram[0]) :]
    sent = histogram[1:].view(ranks, experts)
    received = torch.empty_like(sent)
    dist.all_to_all_single(received, sent)
    going, coming = sent.sum(1).tolist(), received.sum(1).tolist()

    rows, their_slots = x.new_empty(sum(coming), x.shape[1]), slots.new_empty(sum(coming))
    dist.all_to_all_single(their_slots, slots, coming, going)
    dist.all_to_all_single(rows, x.index_select(0, slots // expert_ids.shape[1]), coming, going)

    parts = torch.repeat_interleave(received.flatten())
    order = (parts % experts).argsort(stable=True)
    origins = torch.stack([parts // experts, their_slots], 1)[order]
    return rows.index_select(0, order), received.sum(0).int(), origins.int()
