"""A tensor that stands for a whole one, of which each rank holds a shard."""

import copy
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, cast

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from tileweave.torch._adapter import ops
from tileweave.torch._groups import Place, group_named, place_in
from tileweave.torch._quantized import check_version
from tileweave.torch.tensors._shard import Shard, shard
from tileweave.torch.tensors._store import Store, are_same, frozen

# Version 1 has the values of a quantized shard, and not its codes.
_PICKLE_VERSION = 2
GATHERS = "gathers a sharded tensor, which all ranks must use alike"
_NO_MEMORY = "no rank has the memory of a sharded tensor; use its full_tensor() or to_local()"
_LIBRARY = torch.library.Library("tileweave", "FRAGMENT")


class _Seen:
    ddp = False


class Form(NamedTuple):
    """The whole tensor, and the view operators that lead from it to this one."""

    shard: Shard
    shape: tuple[int, ...]
    dtype: torch.dtype
    views: tuple[Callable[[Tensor], Tensor], ...] = ()

    def view(self, whole: Tensor) -> Tensor:
        for step in self.views:
            whole = step(whole)
        return whole

    def meta(self) -> Tensor:
        return self.view(torch.empty(self.shape, dtype=self.dtype, device="meta"))


class ShardedTensor(Tensor):
    """It has the whole tensor's shape, and every operator gives the whole tensor's result.

    Elementwise operators stay on their rank. Others gather it first, so all ranks must call them.
    """

    _store: Store
    _form: Form
    _shard: Shard | None  # None in a view, whose elements are not those of the store.

    # Set by _dispatch.py, which this package imports first.
    _rule_for: ClassVar[Callable[[Any], Callable[..., Any]]]

    __torch_function__ = cast(Any, torch._C._disabled_torch_function_impl)

    def __new__(cls, store: Store, form: Form) -> "ShardedTensor":
        like = form.meta() if form.views else None
        self: ShardedTensor = Tensor._make_wrapper_subclass(
            cls,
            form.shape if like is None else like.shape,
            None if like is None else like.stride(),
            None if like is None else like.storage_offset(),
            dtype=form.dtype if like is None else like.dtype,
            device=store.held.device,
        )
        # Or what gets past the dispatcher, as `plain.data = sharded` does, would read address 0.
        # DDP asks for the address of the gradients that its backward pass makes, to compare it.
        if torch._C._current_graph_task_id() == -1 or not _Seen.ddp:
            storage = self.untyped_storage()._cdata
            torch._C._set_storage_data_ptr_access_error_msg(storage, _NO_MEMORY)
        self._store, self._form, self._shard = store, form, None if form.views else form.shard
        return self

    def __init__(self, store: Store, form: Form) -> None:
        pass

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, op: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return cls._rule_for(op)(op, args, kwargs or {})

    @property
    def format(self) -> str | None:
        """That of the `weight_format` or the checkpoint, if it is held in one."""
        packing = self._store.packing
        return packing.format if packing is not None and packing.frozen else None

    def to_local(self) -> Tensor:
        """This rank's shard, in the same memory unless it has a `format`."""
        if self._shard is None:
            raise RuntimeError("a view of a sharded tensor has no shard; take a view of to_local()")
        return self._shard.completing_gradient(ops._local(self, False))

    def full_tensor(self) -> Tensor:
        """The whole, as an ordinary tensor. Collective."""
        return cast(Tensor, _Whole.apply(self))

    def numpy(self, *, force: bool = False) -> Any:
        whole = self.full_tensor().numpy(force=force)
        whole.flags.writeable = False  # A write would not reach the shards.
        return whole

    def data_ptr(self) -> int:
        """No address, but equal for tied weights alone, which is what PEFT and others ask it."""
        return (1 << 62) + (id(self._store) << 14) + int(self.storage_offset())

    def tolist(self) -> Any:
        return self.full_tensor().tolist()

    def _values(self) -> Tensor:
        return self._store.values(self._form.dtype)

    def _gather(self) -> Tensor:
        """The whole tensor that it is a view of, in new memory."""
        own = self._form.shard
        return own.join(self._values(), own.dim, GATHERS).contiguous()

    def _alias(self, form: Form) -> "ShardedTensor":
        with torch.inference_mode(self.is_inference()):
            return ShardedTensor(self._store, form)

    def _detached(self) -> "ShardedTensor":
        return cast(ShardedTensor, self.detach())

    @property
    def data(self) -> Tensor:
        return self._alias(self._form)

    @data.setter
    def data(self, value: Tensor) -> None:
        if self.format and value.dtype != self.dtype and _is_cast_of(value, self):
            # As PEFT prepares a quantized model. The weight keeps its format.
            other = self._alias(self._form._replace(dtype=value.dtype))
            torch._C._swap_tensor_impl(self, other)
            self._form, other._form = other._form, self._form
            return
        if (value.shape, value.dtype) != (self.shape, self.dtype):
            raise RuntimeError(
                f"a sharded {self.dtype} {list(self.shape)} cannot take the data of a "
                f"{value.dtype} {list(value.shape)}; call the module's to(), or give it a new "
                "parameter"
            )
        if isinstance(value, ShardedTensor) and value._form == self._form:
            self._store = value._store
            Store.changes += 1
            return
        # New memory, as for any tensor: `kept = w.data; w.data = other` leaves `kept` alone.
        self._store = Store(self._store.held.clone(), self._store.packing)
        self.data.copy_(value.detach())

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        _, rank, size = self._form.shard.place
        facts = [str(list(self.shape)), str(self.dtype), f"rank {rank} of {size}"]
        facts.append("a view" if self._shard is None else repr(self._shard))
        return f"ShardedTensor({', '.join(filter(None, [*facts, self.format]))})"

    def __deepcopy__(self, memo: dict[int, Any]) -> "ShardedTensor":
        store = copy.deepcopy(self._store, memo)
        other = memo[id(self)] = ShardedTensor(store, self._form).requires_grad_(self.requires_grad)
        vars(other).update(copy.deepcopy(_attributes(self), memo))
        return cast(ShardedTensor, other)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Stores this rank's shard, and whose it is. Alone, a rank stores an ordinary tensor."""
        own, is_parameter = self._form.shard, isinstance(self, nn.Parameter)
        if own.place.size == 1:
            whole = self._detached().full_tensor()
            plain = nn.Parameter(whole, self.requires_grad) if is_parameter else whole
            return plain.__reduce_ex__(protocol)
        codes = None if self._shard is None else self._store.codes()
        values = self._detached().to_local() if codes is None else codes
        state: dict[str, Any] = {"version": _PICKLE_VERSION, "values": values, "dtype": self.dtype}
        state |= {"dim": own.dim, "total": own.total, "place": tuple(own.place)}
        state |= {"parts": [[(run.start, run.stop) for run in part] for part in own.parts]}
        packing = self._store.packing
        state |= {"format": self.format, "transposed": packing is not None and packing.transposed}
        return _restore, (state | {"parameter": is_parameter, "gradient": self.requires_grad},)

    # What torch.compile traces.

    @property
    def _held(self) -> Tensor:
        return self._store.held

    @_held.setter
    def _held(self, held: Tensor) -> None:
        self._store.held = held

    def __tensor_flatten__(self) -> tuple[list[str], Any]:
        return ["_held"], (self._form, self._store.packing)

    @staticmethod
    def __tensor_unflatten__(inner: Any, facts: Any, size: Any, stride: Any) -> "ShardedTensor":
        return ShardedTensor(Store(inner["_held"], facts[1]), facts[0])

    # What torch.distributed.checkpoint asks.

    def _chunks(self) -> dict[torch.Size, Tensor]:
        """By their offsets in the whole. They are views of `to_local()`."""
        own, values = self._form.shard, self._detached().to_local()
        pieces = values.split([len(run) for run in own.runs], own.dim)
        return {
            torch.Size(run.start * (dim == own.dim) for dim in range(self.dim())): piece
            for run, piece in zip(own.runs, pieces, strict=True)
            if run
        }

    def __create_write_items__(self, name: str, _: Any) -> list[Any]:
        from torch.distributed.checkpoint import metadata, planner

        properties = metadata.TensorProperties(self.dtype)
        return [
            planner.WriteItem(
                metadata.MetadataIndex(name, offsets),
                planner.WriteItemType.SHARD,
                tensor_data=planner.TensorWriteData(
                    metadata.ChunkStorageMetadata(offsets, piece.shape), properties, self.shape
                ),
            )
            for offsets, piece in self._chunks().items()
        ]

    def __create_chunk_list__(self) -> list[Any]:
        from torch.distributed.checkpoint.metadata import ChunkStorageMetadata

        if self.format is not None:
            raise RuntimeError(
                f"a weight in {self.format} is rounded as a whole, and cannot be loaded piece by "
                "piece; load into tw.full_state_dict(model), and pass that to load_state_dict"
            )
        return [ChunkStorageMetadata(at, piece.shape) for at, piece in self._chunks().items()]

    def __get_tensor_shard__(self, index: Any) -> Tensor:
        return self._chunks()[index.offset]


def _is_cast_of(value: Tensor, tensor: ShardedTensor) -> bool:
    if (
        not isinstance(value, ShardedTensor)
        or value._shard is None
        or not value.is_floating_point()
    ):
        return False
    return value._shard is tensor._shard and are_same(
        value._values(), tensor._values().to(value.dtype)
    )


def _attributes(tensor: Tensor) -> dict[str, Any]:
    return {k: v for k, v in vars(tensor).items() if k not in ("_store", "_form", "_shard")}


def from_store(store: Store, local: torch.Size, dtype: torch.dtype, own: Shard) -> ShardedTensor:
    return ShardedTensor(
        store, Form(own, (*local[: own.dim], own.total, *local[own.dim + 1 :]), dtype)
    )


def from_local(values: Tensor, own: Shard) -> ShardedTensor:
    return from_store(Store(values.contiguous()), values.shape, values.dtype, own)


def from_whole(whole: Tensor, own: Shard) -> ShardedTensor:
    part = own.cut(whole.detach(), own.dim)
    return from_local(
        torch.empty(part.shape, dtype=part.dtype, device=part.device).copy_(part), own
    )


def _restore(state: dict[str, Any]) -> Tensor:
    check_version("ShardedTensor", state, _PICKLE_VERSION)
    place = Place(*state["place"])
    try:
        here = place_in(group_named(place.group))
    except RuntimeError:
        here = None
    if here != place:
        raise RuntimeError(
            f"this is the shard of rank {place.rank} of {place.size}, which only that rank can "
            "load. For one file of whole tensors, store tw.full_state_dict() of the model or "
            "optimizer; or use torch.distributed.checkpoint"
        )
    parts = tuple(tuple(range(*ends) for ends in part) for part in state["parts"])
    own, values = shard(state["dim"], state["total"], parts, place), state["values"]
    if state["format"] is None:
        tensor = from_local(values, own)
    else:
        store = frozen(values, state["format"], state["transposed"])
        tensor = from_store(store, values.shape, state.get("dtype") or values.dtype, own)
    return nn.Parameter(tensor, state["gradient"]) if state["parameter"] else tensor


torch.serialization.add_safe_globals([_restore])


def require_no_ddp_over(place: Place) -> None:
    ddp = DistributedDataParallel._get_active_ddp_module()
    if ddp is None:
        return
    _Seen.ddp = True
    if place.size == 1:
        return
    ours = set(dist.get_process_group_ranks(group_named(place.group)))
    if len(common := ours.intersection(dist.get_process_group_ranks(ddp.process_group))) > 1:
        raise RuntimeError(
            f"DistributedDataParallel takes ranks {sorted(common)} for copies of the model, but "
            "they hold shards of one copy and need the same input. Leave it out, or give it a "
            "process_group with one rank of each copy"
        )


class _Whole(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: ShardedTensor) -> Tensor:
        ctx.shard = tensor._shard
        return tensor._form.view(tensor._gather()).detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return grad if ctx.shard is None else from_whole(grad, ctx.shard)


class _Local(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: ShardedTensor, is_operand: bool) -> Tensor:
        ctx.shard, ctx.is_fresh = tensor._shard, is_operand
        return tensor._values().detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        # Autograd cannot see whether something else holds the gradient inside.
        return from_local(grad if ctx.is_fresh else grad.clone(), ctx.shard), None


def _local(tensor: ShardedTensor, is_operand: bool) -> Tensor:
    """The shard. For the operand of a product it may be packed, and its gradient is new memory."""
    if not (torch.is_grad_enabled() and tensor.requires_grad):
        return (tensor._store.held if is_operand else tensor._values()).detach()
    if tensor.format is not None:
        raise RuntimeError(
            f"a weight in {tensor.format} cannot be trained, but it requires a gradient; call "
            "requires_grad_(False) on it, or load an unquantized model without a weight_format; "
            "save_pretrained(dequantize=True) makes one"
        )
    require_no_ddp_over(tensor._form.shard.place)
    return cast(Tensor, _Local.apply(tensor, is_operand))


# An operator, which Dynamo leaves alone and AOTAutograd traces through.
_LIBRARY.define("_local(Tensor x, bool is_operand) -> Tensor")
_LIBRARY.impl("_local", _local, "CompositeImplicitAutograd")


def part_of(tensor: Any, own: Shard) -> Any:
    """The values in `own`, with their gradient, whether the tensor is sharded so or not at all."""
    if tensor is None:
        return None
    if type(tensor) is not ShardedTensor:
        return own.split(tensor, own.dim)
    if tensor._shard is not own:
        return own.split(tensor.full_tensor(), own.dim)
    local = ops._local(tensor, False) if torch.compiler.is_compiling() else _local(tensor, False)
    return own.completing_gradient(local)


def operand_of(weight: Any, own: Shard, transposed: bool, packs: bool) -> Tensor:
    """`part_of` as a product's [...,K,N] operand: packed, if the call needs no more than that."""
    if type(weight) is not ShardedTensor or weight._shard is not own:
        values: Tensor = part_of(weight, own)
    elif torch.compiler.is_compiling():
        values = own.completing_gradient(ops._local(weight, True))
    elif torch.is_grad_enabled() and weight.requires_grad:
        values = own.completing_gradient(_local(weight, True))
    else:
        if packs and weight._store.packing is None:
            weight._store.pack(transposed)
        values = weight._store.held
    return values.mT if transposed and values.dtype != torch.uint8 else values
