"""The places in an attention or MLP block at which features are divided among the ranks.

Between its column and its row layers, a block computes on this rank's features. But whatever sits
in such a place sees whole tensors, as it would in one process: an adapter, a user's own module, or
a layer with hooks. Only a bare parallel layer skips the detour.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from tileweave.torch.parallel._modules import Override, call_with, mix_into
from tileweave.torch.tensors._shard import Shard, summing_gradient

_DETOUR = "calls a layer that has hooks or an adapter, which all ranks must have"


class OwnDropout:
    """Gives dropout among a rank's own features a random stream of its own.

    Ranks would otherwise drop the same entries of different heads. Worse, with unequal numbers of
    heads their streams would part, and they would drop different entries of shared activations.
    """

    def __init__(self, rank: int, even: bool) -> None:
        self._rank = rank
        self._even = even
        self._states: tuple[Tensor, Tensor, Tensor] | None = None
        self._trains = False

    def forward(self, block: nn.Module, forward: Any, *args: Any, **kwargs: Any) -> Any:
        if not (self._even and torch.compiler.is_compiling()):  # See `enter`.
            self._states, self._trains = None, block.training
        return forward(*args, **kwargs)

    def enter(self) -> None:
        # It breaks a compiled graph, so there it is done only if the streams would part.
        if self._trains and not (self._even and torch.compiler.is_compiling()):
            before, seed = torch.get_rng_state(), int(torch.randint(1 << 31, ()))
            after = torch.get_rng_state()
            own = torch.default_generator.manual_seed(seed + self._rank).get_state()
            self._states = before, after, own

    def leave(self) -> None:
        """If nothing was dropped, the shared stream goes on as it would in one process."""
        if self._states is not None:
            before, after, own = self._states
            torch.set_rng_state(before if torch.equal(own, torch.get_rng_state()) else after)
            self._states = None


class Slot:
    dropout: OwnDropout | None = None

    def take(self, module: Any) -> None:
        if not getattr(type(module), "_serves_slots", False):
            mix_into(module, _InSlot)
        module._slot = self


@dataclass
class Features(Slot):
    """Those of a column layer's output, or of a row layer's input."""

    shard: Shard
    is_input: bool

    def around(self, call: Callable[..., Tensor], x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        """For a module that takes and gives whole tensors."""

        def detour(x: Tensor) -> Tensor:
            if self.is_input:
                return call(self.shard.join(x, -1, _DETOUR), *args, **kwargs)
            return self.shard.split(call(x, *args, **kwargs), -1)

        return self.directly(detour, x)

    def directly(self, call: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        if self.is_input and not self.shard.count:
            x = x[..., :0]  # A rank that has no head repeats another's, and adds nothing.
        if self.dropout is None:
            return call(x)
        self.dropout.leave()
        y = call(x)
        if not self.is_input:
            self.dropout.enter()
        return y


@dataclass
class SharedKey(Slot):
    """In latent attention, the last `width` features go to all heads without passing a layer."""

    width: int
    group: str

    def around(self, call: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
        if self.dropout is not None:
            self.dropout.leave()
        y = call(*args, **kwargs)
        if not y.requires_grad:
            return y
        latent, key = y.split([y.shape[-1] - self.width, self.width], -1)
        return torch.cat([latent, summing_gradient(key, self.group)], -1)


@dataclass
class PerHead(Slot):
    """A module that all heads share, such as a norm. Its gradients are sums over the ranks."""

    group: str

    def take(self, module: nn.Module) -> None:
        for each in module.modules():
            is_done = isinstance(vars(each).get("forward"), Override)
            if not is_done and any(p is not None for p in each._parameters.values()):
                Override(each, "forward", self.forward)

    def forward(self, module: nn.Module, forward: Any, *args: Any, **kwargs: Any) -> Any:
        if not torch.is_grad_enabled():
            return forward(*args, **kwargs)
        summed = {name: summing_gradient(p, self.group) for name, p in module._parameters.items()}
        return call_with(module, summed, lambda: forward(*args, **kwargs))


class _InSlot(nn.Module):
    _slot: Any = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._slot is None:
            return super().__call__(*args, **kwargs)
        return self._slot.around(super().__call__, *args, **kwargs)
