"""The decorator, and all that can be done with a kernel."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import FunctionType, MappingProxyType
from typing import Any

from tileweave.lang import (
    _export,
    _program,
    _runtime,
    _simulation,
    _source,
    _split,
    _toolchain,
    _tuning,
)
from tileweave.lang._dtypes import as_dtype
from tileweave.lang._handlers import HANDLER
from tileweave.lang._native import Launcher, checked_blocks
from tileweave.lang._signature import Signature, Types
from tileweave.lang._trace import CURRENT, KernelError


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
        self._launcher = Launcher(self._source)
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

    def __call__(
        self, *arguments: Any, blocks: int | None = None, group: Any = None, **keywords: Any
    ) -> Any:
        torch = sys.modules.get("torch")
        if torch is not None and torch.is_grad_enabled():
            tracked = [
                each
                for each in (*arguments, *keywords.values())
                if getattr(each, "requires_grad", False)
            ]
            if tracked:
                from tileweave.lang._torch import WithoutGradient

                return WithoutGradient.apply(
                    f"the kernel {self._signature.name} has no gradient; register() it, and give "
                    "the operator one with torch.library.register_autograd",
                    lambda: self(*arguments, blocks=blocks, group=group, **keywords),
                    *tracked,
                )
        if CURRENT.get(None) is not None:
            raise TypeError(
                f"{self._signature.name} is a kernel, which another cannot call; share a plain "
                "function"
            )
        if group is not None and not self._source.collective:
            raise TypeError(f"{self._signature.name} is not collective, so it takes no group")
        if (handler := HANDLER.get()) is None:
            outputs = self._launch(
                lambda: self._signature.bind(arguments, keywords, self._tuned.current()),
                blocks,
                group,
            )
        else:
            outputs = handler.launch(
                self,
                self._signature.bind(arguments, keywords, handler.constants(self)),
                blocks,
                group,
            )
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _launch(
        self, bind: Callable[[], dict[str, Any]], blocks: int | None, group: Any
    ) -> list[Any]:
        if not self._source.collective:
            call, outputs = self._launcher.prepare(bind(), blocks, None)
            if status := _runtime.library().tileweave_launch(call):
                _runtime.check(status)
            return outputs
        job = _runtime.job_of(group)
        try:
            call, outputs = self._launcher.prepare(bind(), blocks, job)
        except Exception as error:
            job.refuse(self._signature.name, error)
            raise KernelError(str(error)) from error
        with job.lock:
            _runtime.check(_runtime.library().tileweave_launch(call))
        return outputs

    def simulate(
        self, *arguments: Any, ranks: int = 1, blocks: int = 2, arch: str = "a3", **keywords: Any
    ) -> _simulation.Simulation:
        """Runs it in the simulator: for `arch`, and as a call here would, if that has other
        constants. A list has an argument for each rank."""
        if not isinstance(ranks, int) or ranks < 1:
            raise ValueError(f"ranks is {ranks!r}, but must be a positive integer")
        bound = self._signature.bind(arguments, keywords, self._signature.defaults)
        return _simulation.simulate(
            self._source,
            bound,
            _checked_arch(arch),
            ranks,
            checked_blocks(blocks),
            native=self._signature.bind(arguments, keywords, self._cpu_defaults),
        )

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

    def _for_npu(
        self, dtypes: Sequence[Any], arch: str, constants: Mapping[str, Any]
    ) -> _program.Program:
        program = _program.trace(
            self._source,
            _checked_arch(arch),
            *self._specialise(dtypes, constants, self._signature.defaults),
        )
        _split.place_on_cores(program, arch)
        return program

    def to_pto(self, *dtypes: Any, arch: str = "a3", **constants: Any) -> str:
        """The program for `tileweave compile` and `sim`, given the types of the inputs."""
        program = self._for_npu(dtypes, arch, constants)
        return program.notes() + program.text()

    def to_ascend(self, *dtypes: Any, arch: str = "a3", **constants: Any) -> str:
        """C++ for pto-isa, with addresses and sync."""
        program = self._for_npu(dtypes, arch, constants)
        return program.notes() + _toolchain.emit_ascend(program.text())

    def build(
        self, folder: str | os.PathLike[str], *dtypes: Any, cpu: str | None = None, **constants: Any
    ) -> Path:
        """Writes NAME.h, libNAME.so and the runtime that it links, and returns the library."""
        return _export.build(
            self._source,
            Path(folder),
            *self._specialise(dtypes, constants, self._cpu_defaults),
            cpu,
        )

    def register(self, name: str) -> Any:
        """Defines the PyTorch operator "namespace::name", and returns it."""
        from tileweave.lang import _torch

        return _torch.register(self, name)


def _checked_arch(arch: str) -> str:
    if arch not in ("a3", "a5"):
        raise ValueError(f"arch is {arch!r}, but must be 'a3' or 'a5'")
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
