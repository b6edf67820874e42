"""Keeps the ranks of a sharded model in step: their inputs, weights, random state and errors."""

import contextlib
import ctypes
import hashlib
import pickle
import struct
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_post_hook

from tileweave.torch._adapter import adapter, ops
from tileweave.torch._groups import Place, noted
from tileweave.torch._operators import with_gradient
from tileweave.torch.tensors._sharded import require_no_ddp_over

_T = TypeVar("_T")
_WORDS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_SWITCHES = ("_disable_adapters", "_active_adapter", "merged_adapters", "scaling")
_JOIN = ops._join_shards.default.op
_LIBRARY = torch.library.Library("tileweave", "FRAGMENT")


def _gather(place: Place, what: str, data: bytes) -> list[bytes]:
    """Equally many from each rank. It runs with cold caches, so it spares PyTorch's operators."""
    group, rank, size = place
    own = torch.frombuffer(bytearray(data), dtype=torch.uint8)
    joined = _JOIN(own, size * len(data), noted(group, what), rank, size, 0)
    return [ctypes.string_at(joined.data_ptr() + r * len(data), len(data)) for r in range(size)]


def gather_numbers(place: Place, what: str, *numbers: int) -> list[list[int]]:
    """Every rank's numbers. A rank that is not at `what` makes all raise."""
    form = f"{len(numbers)}q"
    every = _gather(place, what, struct.pack(form, *numbers))
    return [list(struct.unpack(form, each)) for each in every]


def exchange(place: Place, what: str, value: _T) -> list[_T]:
    data = pickle.dumps(value)
    longest = max(gather_numbers(place, what, len(data)))[0]
    return [pickle.loads(each) for each in _gather(place, what, data.ljust(longest))]


def on_all_ranks(place: Place, what: str, work: Callable[[], _T]) -> _T:
    """The result of `work`, which does not communicate. If it fails on one rank, all raise."""
    try:
        result = work()
    except Exception as error:
        exchange(place, what, str(error) or repr(error))
        raise
    for rank, problem in enumerate(exchange(place, what, "")):
        if problem:
            raise RuntimeError(f"{what} failed on rank {rank}: {problem}")
    return result


def _memory_of(dense: Tensor) -> Any:
    return (ctypes.c_char * dense.nbytes).from_address(dense.data_ptr())


def digest(value: Any) -> int:
    """Of every byte of a tensor, or of the text of anything else."""
    if isinstance(value, Tensor):
        dense = value.contiguous()
        hashed = hashlib.sha256(f"{value.dtype}{value.shape}".encode())
        hashed.update(
            _memory_of(dense.resolve_conj().resolve_neg() if value.is_complex() else dense)
        )
    else:
        hashed = hashlib.sha256(ascii(value).encode())
    return int.from_bytes(hashed.digest()[:7], "little")


def require_same(place: Place, what: str, facts: Mapping[str, Any], advice: str) -> None:
    reports = exchange(place, what, facts)
    for rank, theirs in enumerate(reports):
        for name in {**reports[0], **theirs}:
            if reports[0].get(name) != theirs.get(name):
                raise RuntimeError(f"{what}: ranks 0 and {rank} differ in {name}; {advice}")


def replicas_of(model: nn.Module) -> dict[str, Tensor]:
    """The parameters that every rank holds whole."""
    return {n: p for n, p in model.named_parameters() if type(p) is nn.Parameter and p.is_cpu}


def require_same_replicas(place: Place, what: str, replicas: Mapping[str, Tensor]) -> None:
    advice = "all must make new parameters with one seed, and change them alike"
    require_same(place, what, {name: digest(p) for name, p in replicas.items()}, advice)


def take_first_random_state(place: Place) -> None:
    state = torch.get_rng_state()
    first = _gather(place, "takes the random state", bytes(_memory_of(state)))[0]
    torch.set_rng_state(torch.frombuffer(bytearray(first), dtype=state.dtype))


def _leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Tensor):
        yield name, value if value.is_cpu and type(value) in (Tensor, nn.Parameter) else value.shape
    elif isinstance(value, Mapping):
        for key, each in value.items():
            yield from _leaves(f"{name}[{key!r}]", each)
    elif isinstance(value, list | tuple):
        for index, each in enumerate(value):
            yield from _leaves(f"{name}[{index}]", each)
    elif isinstance(value, int | float | str | slice):
        yield name, value
    elif isinstance(columns := getattr(value, "columns", None), int):  # A paged cache.
        yield f"the length of {name}", columns
    elif layers := getattr(value, "layers", None):  # A cache, whose contents are a rank's own.
        first = next((layer for layer in layers if hasattr(layer, "get_seq_length")), None)
        yield f"the length of {name}", 0 if first is None else int(first.get_seq_length())
    elif value is not None:
        yield name, type(value).__name__


_SAME_INPUT = "a sharded model needs the same input on every rank"


def _check_traced(
    inputs: list[Tensor],
    names: str,
    draws: bool,
    group: str,
    rank: int,
    size: int,
    _order: Any = None,
) -> None:
    facts = dict(zip(names.split("\n"), map(digest, inputs), strict=False))
    facts["their random state"] = draws and digest(torch.get_rng_state())
    place = Place(group, rank, size)
    if len({row[0] for row in gather_numbers(place, "begins forward", digest(facts))}) > 1:
        require_same(place, "forward", facts, _SAME_INPUT)


_LIBRARY.define(
    "_check_inputs(Tensor[] inputs, str names, bool draws, str group_name, int rank, int size, "
    "Tensor(a!)? order=None) -> ()"
)
_LIBRARY.impl("_check_inputs", _check_traced, "CompositeExplicitAutograd")
torch.library.register_fake("tileweave::_check_inputs", lambda *_, **__: None)
_check_inputs = with_gradient("_check_inputs", ops._check_inputs.default)


class Changes:
    """Counts what is put into models, and optimizers' steps, since fused ones leave no version."""

    count = 0

    @staticmethod
    def watch(model: nn.Module) -> None:
        for module in model.modules():
            vars(module)["_is_watched"] = True

    @classmethod
    def note(cls, owner: nn.Module, *_: Any) -> None:
        if "_is_watched" in vars(owner):  # A forward pass makes lists of its layers, by slicing.
            cls.count += 1

    @classmethod
    def note_step(cls, *_: Any) -> None:
        cls.count += 1


nn.modules.module.register_module_parameter_registration_hook(Changes.note)
nn.modules.module.register_module_module_registration_hook(Changes.note)
nn.modules.module.register_module_buffer_registration_hook(Changes.note)
register_optimizer_step_post_hook(Changes.note_step)


class Lockstep:
    """The calls of one model. They nest: `generate` calls `forward`, and that the base model's."""

    def __init__(self, model: nn.Module, place: Place) -> None:
        self.place = place
        self.model = model
        #: Its recorded step, from the first `generate` on, and what guards the making of that.
        self.replay: Any = None
        self.lock = threading.RLock()
        self._running: set[str] = set()
        self._replicas: Iterable[Tensor] = ()
        self._checked: tuple[Any, ...] | None = None
        self._adapted: list[tuple[str, nn.Module]] = []
        self._checked_sums: list[int] = []

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = vars(self) | {"_running": set(), "_replicas": (), "_checked": None}
        return state | {"replay": None, "lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, lock=threading.RLock())

    @contextlib.contextmanager
    def unchecked(self) -> Iterator[None]:
        """For a forward pass that does not communicate."""
        before, self._running = self._running, self._running | {"forward"}
        try:
            yield
        finally:
            self._running = before

    def call(self, what: str, inputs: dict[str, Any], run: Callable[[], _T]) -> _T:
        """Runs a request, which ends on all ranks together: with a result, or with an error."""
        if what in self._running or self.place.size == 1:
            return run()
        is_outermost = not self._running
        self._running.add(what)
        try:
            self._begin(what, inputs)
            result = run()
            if is_outermost:
                self._end(what, result)
        except Exception as error:
            # It takes the place of the call that the others make next, at the latest in `_end`.
            if is_outermost and not isinstance(error, dist.DistBackendError):
                with contextlib.suppress(dist.DistBackendError):
                    adapter.refuse(self.place.group, what, f"{type(error).__name__}: {error}")
            raise
        finally:
            self._running.remove(what)
        return result

    def check_traced(self, inputs: dict[str, Any], draws: bool) -> None:
        """What is left of `call` in a compiled graph."""
        tensors = {name: x.detach() for name, x in inputs.items() if isinstance(x, Tensor)}
        _check_inputs(list(tensors.values()), "\n".join(tensors), draws, *self.place)

    def _switches(self) -> dict[str, str]:
        """Of PEFT's layers, which change a result without changing a weight."""
        return {
            f"the adapters of {name}": repr([vars(layer).get(each) for each in _SWITCHES])
            for name, layer in self._adapted
        }

    def _versions(self) -> tuple[Any, ...]:
        return Changes.count, sum(p._version for p in self._replicas), self._switches()

    def _sums(self) -> list[int]:
        """They show a write through `.data`, which no version counts, at the speed of memory."""
        words = (p.detach().view(_WORDS[p.element_size()]) for p in self._replicas)
        return [int(each.sum(dtype=each.dtype)) for each in words]

    def _begin(self, what: str, inputs: dict[str, Any]) -> None:
        require_no_ddp_over(self.place)
        leaves = (leaf for name in sorted(inputs) for leaf in _leaves(name, inputs[name]))
        facts: dict[str, Any] = {
            n: digest(x) if isinstance(x, Tensor) else ascii(x) for n, x in leaves
        }
        facts["train() and eval()"] = self.model.training
        facts["whether gradients are recorded"] = torch.is_grad_enabled()
        has_changed = self._versions() != self._checked
        if not has_changed and (what == "generate" or torch.is_grad_enabled()):
            has_changed = self._sums() != self._checked_sums
        numbers = digest(facts), digest(torch.get_rng_state()), has_changed
        try:
            every = gather_numbers(self.place, f"begins {what}", *numbers)
        except dist.DistBackendError:
            # This rank may have left the last request early. The others have now raised there.
            every = gather_numbers(self.place, f"begins {what}", *numbers)
        given, drawn, changed = zip(*every, strict=True)
        if len(set(given)) > 1:
            require_same(self.place, what, facts, _SAME_INPUT)
        if len(set(drawn)) > 1:
            take_first_random_state(self.place)
        if any(changed):
            replicas = replicas_of(self.model)
            require_same_replicas(self.place, what, replicas)
            modules = list(self.model.named_modules())
            self._adapted = [(n, m) for n, m in modules if hasattr(type(m), "disable_adapters")]
            require_same(self.place, what, self._switches(), "switch them alike on all ranks")
            Changes.watch(self.model)
            self._replicas = [p for p in replicas.values() if not p.is_inference()]
            self._checked, self._checked_sums = self._versions(), self._sums()

    def _end(self, what: str, result: Any) -> None:
        outcome, problem = None, "drew different random numbers, and so dropped different entries"
        if what == "generate":  # No forward pass has seen the last token.
            outcome, problem = getattr(result, "sequences", result), "chose different tokens"
        elif what == "generate_batch" and result is not None:
            tokens = [token for each in result.values() for token in each.generated_tokens]
            outcome, problem = torch.tensor(tokens), "chose different tokens"
        elif self.model.training:
            outcome = torch.get_rng_state()
        own = digest(outcome) if isinstance(outcome, Tensor) else 0
        if len({row[0] for row in gather_numbers(self.place, f"ends {what}", own)}) > 1:
            raise RuntimeError(f"{what}: the ranks {problem}; give all the same options and hooks")
