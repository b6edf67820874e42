"""Optimizers and clipping, for models with sharded parameters."""

from typing import Any

from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

from tileweave.torch.tensors._sharded import ShardedTensor, from_whole


def clip_grad_norm_(model: nn.Module, max_norm: float) -> Tensor:
    """PyTorch's function of this name, on all the model's parameters. Collective."""
    return nn.utils.clip_grad_norm_(model.parameters(), max_norm)


def _shard_state(optimizer: Any, *_: Any) -> None:
    """State that was loaded whole would give the same steps, but gather at each of them."""
    for parameter, state in optimizer.state.items():
        if type(parameter) is ShardedTensor and parameter._shard is not None:
            for name, value in state.items():
                if type(value) is Tensor and value.shape == parameter.shape:
                    state[name] = from_whole(value, parameter._shard)


register_optimizer_step_pre_hook(_shard_state)
