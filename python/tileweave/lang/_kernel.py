"""The decorator, and all that can be done with a kernel."""

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from types import FunctionType, MappingProxyType
from typing import Any

from tileweave.lang.front import _program, _source
from tileweave.lang.front._signature import Signature, Types
from tileweave.lang.ops._dtypes import as_dtype
from tileweave.lang.ops._trace import CURRENT, KernelError
from tileweave.lang.run import _export, _runtime, _simulation, _toolchain, _tuning
from tileweave.lang.run._handlers import HANDLER, Handler
from tileweave.lang.run._native import KNOWN, Launcher, checked_blocks, refuse_group


class Kernel:
    """Calling it runs it on this CPU, and returns its outputs, which it allocates unless given."""

    def __init__(
        self,
        function: Callable[..., None],
        signature: str,
        collective: bool,
        cpu: Mapping[str, Any],
    ) -> None:
        definition = _source.definition_of(function) if isinstance(function, FunctionType) else None
        if definition is None or not isinstance(function, FunctionType):
            raise KernelError(
                f"the source of {getattr(function, '__name__', function)} cannot be found; a "
                "kernel must be a `def` in a file or a notebook"
            )
        self._signature = Signature(function, signature, collective)
        if unknown := set(cpu) - set(self._signature.constants):
            raise ValueError(
                f"cpu= names {unknown.pop()}, which is no keyword-only parameter of "
                f"{function.__name__}"
            )
        self._source = _program.Source(function, definition, self._signature, collective)
        self._cpu = cpu
        self._launcher = Launcher(self._source, lambda: self._tuned)
        functools.update_wrapper(self, function)

    @functools.cached_property
    def _tuned(self) -> _tuning.Defaults:
        return _tuning.Defaults(self._source, {**self._signature.defaults, **self._cpu})

    @property
    def _cpu_defaults(self) -> dict[str, Any]:
        return self._tuned.current()

    @property
    def defaults(self) -> Mapping[str, Any]:
        """What a call uses unless told otherwise, for code that sizes a workspace by it."""
        handler = HANDLER.get()
        return MappingProxyType(handler.constants(self) if handler else self._cpu_defaults)

    @functools.cached_property
    def _start(self) -> Callable[..., Any]:
        return functools.partial(_runtime.extension(), self._launcher.state, KNOWN)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        """Besides the kernel's own parameters, it takes `blocks` and `group`."""
        if not (self._source.collective or HANDLER.get() or CURRENT.get(None)):
            outputs = self._start(arguments, keywords, None)
            if outputs is not NotImplemented:
                return outputs
        name, torch = self._signature.name, sys.modules.get("torch")
        if CURRENT.get(None) is not None:
            raise TypeError(
                f"{name} is a kernel, which another cannot call; share a plain function"
            )
        tracked = [
            x for x in (*arguments, *keywords.values()) if getattr(x, "requires_grad", False)
        ]
        if tracked and torch is not None and torch.is_grad_enabled():
            from tileweave.lang.run._gradients import WithoutGradient

            message = f"the kernel {name} has no gradient; call what register(backward=...) gives"
            return WithoutGradient.apply(message, lambda: self(*arguments, **keywords), *tracked)
        if (handler := HANDLER.get()) is None:
            return self._launch(arguments, keywords)
        blocks, group = keywords.pop("blocks", None), keywords.pop("group", None)
        refuse_group(self._source, group)
        bound = self._signature.bind(arguments, keywords, handler.constants(self))
        outputs = handler.launch(self, bound, blocks, group)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _launch(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        if not self._source.collective:
            return self._start(arguments, keywords, None)
        job = _runtime.job_of(keywords.pop("group", None))
        with job.lock:
            try:
                return self._start(arguments, keywords, job.place)
            except _runtime.LaunchError:
                raise
            except Exception as error:
                job.refuse(self._signature.name, error)
                raise KernelError(str(error)) from error

    @contextlib.contextmanager
    def checking(self, group: Any = None) -> Iterator[int]:
        """For a host's checks before a collective launch. It gives the number of ranks.

        An error within it takes the place of this rank's launch, so that all ranks raise.
        """
        handler = HANDLER.get() or Handler()
        ranks = handler.count_ranks(group)
        try:
            yield ranks
        except Exception as error:
            handler.refuse(self._signature.name, error, group)
            raise KernelError(str(error)) from error

    def simulate(
        self,
        *arguments: Any,
        ranks: int = 1,
        blocks: int | None = None,
        arch: str = "a3",
        **keywords: Any,
    ) -> _simulation.Simulation:
        """Runs it in the simulator. A list has an argument for each rank.

        With arch="cpu", that is just what a call here would run. For an NPU, the call's constants
        and strides are checked too, if they are others.
        """
        if not isinstance(ranks, int) or ranks < 1:
            raise ValueError(f"ranks is {ranks!r}, but must be a positive integer")
        native = self._signature.bind(arguments, keywords, self._cpu_defaults)
        blocks = None if blocks is None else checked_blocks(blocks)
        if _checked_arch(arch, "cpu") == "cpu":
            return _simulation.simulate(self._source, native, arch, ranks, blocks)
        bound = self._signature.bind(arguments, keywords, self._signature.defaults)
        return _simulation.simulate(self._source, bound, arch, ranks, blocks or 2, native=native)

    def _specialise(
        self, dtypes: Sequence[Any], keywords: Mapping[str, Any], defaults: Mapping[str, Any]
    ) -> tuple[Types, dict[str, Any]]:
        signature = self._signature
        if len(dtypes) > len(signature.tensors) or not set(keywords) <= set(signature.constants):
            raise TypeError(
                f"this takes the types of {', '.join(spec.name for spec in signature.tensors)}, "
                f"and the constants {signature.constants}"
            )
        values = {**defaults, **keywords}
        signature.check_constants(values)
        return signature.dtypes([None if each is None else as_dtype(each) for each in dtypes]), {
            name: values[name] for name in signature.constants
        }

    def _lowered(
        self, dtypes: Sequence[Any], arch: str | None, constants: Mapping[str, Any]
    ) -> _toolchain.Lowered:
        program = _program.trace(
            self._source, *self._specialise(dtypes, constants, self._signature.defaults)
        )
        return _toolchain.lower(program.text(), arch)

    def to_tile(self, *dtypes: Any, **constants: Any) -> str:
        """The program that all targets start from, given the types of the inputs."""
        return self._lowered(dtypes, None, constants).text

    def to_pto(self, *dtypes: Any, arch: str = "a3", **constants: Any) -> str:
        """The program for `tileweave compile` and `sim`."""
        lowered = self._lowered(dtypes, _checked_arch(arch), constants)
        return lowered.notes() + lowered.text

    def to_ascend(self, *dtypes: Any, arch: str = "a3", **constants: Any) -> str:
        """C++ for pto-isa, with addresses and sync."""
        lowered = self._lowered(dtypes, _checked_arch(arch), constants)
        return lowered.notes() + _toolchain.emit_ascend(lowered.text)

    def build(
        self, folder: str | os.PathLike[str], *dtypes: Any, cpu: str | None = None, **constants: Any
    ) -> Path:
        """Writes NAME.h, libNAME.so and the runtime that it links, and returns the library."""
        types, constants = self._specialise(dtypes, constants, self._cpu_defaults)
        return _export.build(self._source, Path(folder), types, constants, cpu)

    def register(self, name: str, backward: Callable[..., Any] | None = None) -> Any:
        """Defines the PyTorch operator "namespace::name", and returns it.

        `backward` is a kernel or a function; docs/language.md says what it takes and gives.
        """
        from tileweave.lang.run import _torch

        return _torch.register(self, self._source, self._cpu_defaults, name, backward)


def register(name: str, function: Callable[..., Any], schema: str) -> Any:
    """Makes the PyTorch operator "namespace::name" of a function that launches kernels.

    The function gets the schema's arguments by keyword, and may look at the tensors' shapes and
    types, but not at their values. One that defaults to None is left out if it is. If the schema
    ends in `*, str? group=None`, the operator is collective.
    """
    from tileweave.lang.run import _torch

    return _torch.register_function(name, function, schema)


def _checked_arch(arch: str, *others: str) -> str:
    if arch not in (allowed := (*others, "a3", "a5")):
        raise ValueError(f"arch is {arch!r}, but must be {' or '.join(map(repr, allowed))}")
    return arch


def kernel(
    signature: str, *, collective: bool = False, cpu: Mapping[str, Any] | None = None
) -> Callable[[Callable[..., None]], Kernel]:
    """Makes a function a kernel.

    The signature has the shapes of its inputs and outputs, as in "m k, k n -> m n". Run-time
    numbers follow those, and then, after `*`, constants. `cpu` has their defaults on a CPU.
    """
    if not isinstance(signature, str):
        raise TypeError('kernel() takes a signature, as in @kernel("m k, k n -> m n")')
    return lambda function: Kernel(function, signature, collective, cpu or {})
