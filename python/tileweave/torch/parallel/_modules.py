"""Changes a module in place, so that its hooks, attributes and parameters stay the user's."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from tileweave.torch.tensors._frozen import freeze, reload
from tileweave.torch.tensors._shard import Shard
from tileweave.torch.tensors._sharded import ShardedTensor, from_local, from_whole


@functools.cache
def mixed(first: type, second: type, name: str) -> Any:
    """A class of both. Transformers knows modules by the names of their classes."""

    def reduce(self: Any, protocol: int) -> Any:
        return _new, (first, second, name), vars(self)

    return type(name, (first, second), {"__reduce_ex__": reduce})


def _new(first: type, second: type, name: str) -> Any:
    return object.__new__(mixed(first, second, name))


def mix_into(instance: Any, mixin: type) -> None:
    if not isinstance(instance, mixin):
        kind: type = type(instance)
        instance.__class__ = mixed(mixin, kind, kind.__name__)


class Override:
    """Stands in for a method of one object, and calls `function(object, method, ...)`.

    Unlike a closure, it follows the object into a copy.
    """

    def __init__(self, owner: Any, name: str, function: Callable[..., Any]) -> None:
        self._owner, self.__name__, self._function = owner, name, function
        self._earlier = vars(owner).get(name)
        vars(owner)[name] = self

    @property
    def __wrapped__(self) -> Any:
        """Through this, `inspect.signature` sees the method's own parameters."""
        return self._earlier or getattr(type(self._owner), self.__name__).__get__(self._owner)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._earlier is not None:
            return self._function(self._owner, self._earlier, *args, **kwargs)
        method = functools.partial(getattr(type(self._owner), self.__name__), self._owner)
        return self._function(self._owner, method, *args, **kwargs)


def has_hooks(module: nn.Module) -> bool:
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or "forward" in module.__dict__
    )


def call_with(module: nn.Module, given: dict[str, Any], call: Callable[[], Any]) -> Any:
    """While `call` runs, the module has these tensors for parameters."""
    held = {name: module._parameters[name] for name in given}
    module._parameters.update(given)
    try:
        return call()
    finally:
        module._parameters.update(held)


def become(parameter: Any, tensor: Tensor) -> None:
    """Gives a parameter another tensor's class and contents. Optimizers and ties keep it.

    torch.utils.swap_tensors would refuse while any result of an earlier call is alive.
    """
    new: Any = nn.Parameter(tensor, parameter.requires_grad)
    hooks = parameter._backward_hooks, parameter._post_accumulate_grad_hooks
    torch._C._swap_tensor_impl(parameter, new)
    parameter.__class__, new.__class__ = type(new), type(parameter)
    own = ("_store", "_form", "_shard", "_reader", "_source")
    kept = {name: value for name, value in vars(parameter).items() if name not in own}
    parameter.__dict__, new.__dict__ = kept | vars(new), vars(parameter)
    if hooks[0] is not None:
        parameter._backward_hooks = hooks[0]
    if hooks[1] is not None:
        parameter._post_accumulate_grad_hooks = hooks[1]
    if new.requires_grad:
        new.register_hook(_refuse_old_graph)


def _refuse_old_graph(_: Tensor) -> None:
    raise RuntimeError("this result was computed before the model was sharded; compute it again")


def shard_parameter(
    parameter: Any, own: Shard, format: str | None = None, transposed: bool = True
) -> None:
    """With a `format` it is frozen in that, as the weight of a product."""
    if isinstance(parameter, ShardedTensor):
        return
    grad = parameter.grad
    with torch.inference_mode(False):
        if format is None:
            become(parameter, from_whole(parameter, own))
            parameter.grad = None if grad is None else from_whole(grad, own)
        else:
            parameter.requires_grad_(False).grad = None
            become(parameter, freeze(parameter, own, format, transposed))


def return_freed_memory() -> None:
    """glibc keeps freed blocks of up to 32 MiB, which many weights are."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


class Rounding(NamedTuple):
    """The format of a layer's inputs. One that was not asked for yields to training."""

    format: str | None = None
    is_default: bool = False


class ShardedModule(nn.Module):
    """A module with sharded parameters, some of which are the weights of products."""

    _weights: tuple[str, ...] = ()
    _transposed = True  # They are [...,N,K].
    _packs = True  # In eval mode.
    _activations: str | None = None  # What its inputs are rounded to, in the present mode.
    _rounding = Rounding()

    def _sharded_weights(self) -> dict[str, Any]:
        held = {name: self._parameters.get(name) for name in self._weights}
        return {name: w for name, w in held.items() if isinstance(w, ShardedTensor)}

    def _frozen_weights(self) -> dict[str, Any]:
        held = self._parameters.items()
        return {name: w for name, w in held if isinstance(w, ShardedTensor) and w.format}

    def train(self, mode: bool = True) -> Any:
        self._activations = None if mode and self._rounding.is_default else self._rounding.format
        for weight in self._sharded_weights().values():
            if self._packs and not mode:
                weight._store.pack(self._transposed)
            elif weight.format is None:
                weight._values()
        return super().train(mode)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """A weight keeps its format through `to()`."""

        def convert(x: Tensor) -> Tensor:
            if not isinstance(x, ShardedTensor) or x.format is None:
                return fn(x)
            like = fn(torch.empty(0, dtype=x.dtype))
            return x._alias(x._form._replace(dtype=like.dtype)) if like.is_cpu else fn(x)

        return super()._apply(convert, recurse)  # type: ignore[no-untyped-call]

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for name, weight in () if keep_vars else self._frozen_weights().items():
            # Only FP32 holds all their values.
            destination[prefix + name] = weight._alias(weight._form._replace(dtype=torch.float32))

    def _load_from_state_dict(self, state: Any, prefix: str, metadata: Any, *rest: Any) -> None:
        """Release 0.1 stored a rank's shards as ordinary [...,N,K] tensors, and their rank here."""
        for name, held in self._parameters.items() if "shard" in metadata else ():
            if isinstance(held, ShardedTensor) and prefix + name in state:
                own, value = held._form.shard, state[prefix + name]
                if metadata["shard"] != own.place[1:]:
                    text = "this state holds the shards of rank {} of {}".format(*metadata["shard"])
                    raise RuntimeError(text)
                if type(value) is Tensor and value.numel() == held.numel() // own.total * own.count:
                    state[prefix + name] = from_local(value if self._transposed else value.t(), own)
        loaded: dict[str, Any] = {}
        for name, weight in self._frozen_weights().items():
            fits = getattr(state.get(prefix + name), "shape", None) == weight.shape
            if fits and not metadata.get("assign_to_params_buffers"):
                if not reload(weight, state.pop(prefix + name)):
                    errors = rest[-1]
                    errors.append(
                        f"{prefix + name} is in {weight.format}, which nothing can be rounded to, "
                        "and keeps its values; load the checkpoint with a weight_format"
                    )
                loaded[name] = None
        load = super()._load_from_state_dict
        call_with(self, loaded, lambda: load(state, prefix, metadata, *rest))
