"""Decides whether a model's call is replayed, and keeps its program current."""

import logging
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache
from transformers.modeling_outputs import CausalLMOutputWithPast

from tileweave.torch.parallel._lockstep import Lockstep, exchange, gather_numbers
from tileweave.torch.parallel._modules import ShardedModule, return_freed_memory
from tileweave.torch.replay._cache import CACHE, PagedCache
from tileweave.torch.replay._capture import capture
from tileweave.torch.replay._graph import Graph, NotReplayableError
from tileweave.torch.replay._guard import Guard, obstacle
from tileweave.torch.replay._program import Program
from tileweave.torch.tensors._sharded import ShardedTensor

_LOG = logging.getLogger("tileweave")
_TAKEN = {"input_ids", "attention_mask", "position_ids", CACHE, "use_cache", "logits_to_keep"}
_TAKEN |= {"return_dict", "tokenizer", "assistant_tokenizer"}


def _cache_type(model: Any, graph: Graph) -> torch.dtype:
    """The model's own, but FP16 for one that computes in FP32 on narrower weights."""
    if len(types := {slab.dtype for slab in graph.slabs}) > 1:
        return torch.float32
    formats = {each.format for each in model.parameters() if isinstance(each, ShardedTensor)}
    return torch.float16 if types == {torch.float32} and formats - {None, "fp32"} else types.pop()


def _is_given(value: Any) -> bool:
    if isinstance(value, dict):
        return any(map(_is_given, value.values()))
    return value is not None and value is not False


class Replay:
    def __init__(self, model: Any, lockstep: Lockstep) -> None:
        self._model, self._lockstep = model, lockstep
        self._program: Program | None = None
        self._guard: Guard | None = None
        self._reason = ""
        self._told: set[str] = set()
        self.place = lockstep.place

    def tell(self, reason: str) -> None:
        if reason not in self._told and self.place.rank == 0:
            _LOG.warning("tileweave: generating eagerly, which is slower, because %s", reason)
        self._told.add(reason)

    def _forget(self) -> None:
        self._program = self._guard = None

    def refresh(self) -> Program | None:
        """The program of the model as it is now. Collective, so that all ranks have one or none."""
        place = self.place
        with self._lockstep.lock:
            is_stale = self._guard is None or not self._guard.holds()
            if place.size > 1:
                is_stale = [1] in gather_numbers(place, "begins to replay", is_stale)
            if is_stale:
                self._forget()
                program, reason = self._build()
                own = reason, program and program.outline
                every = exchange(place, "has captured", own) if place.size > 1 else [own]
                differ = "its ranks would make different calls" * (every.count(own) < len(every))
                self._reason = next((reason for reason, _ in every if reason), differ)
                self._program = None if self._reason else program
                self._guard = Guard(self._model, self._forget)
                return_freed_memory()
            if self._program is None:
                self.tell(self._reason)
            return self._program

    def current(self) -> Program | None:
        """The same between two tokens. It communicates only if the model has changed."""
        guard, program = self._guard, self._program
        return program if guard is not None and guard.still_holds() else self.refresh()

    def _build(self) -> tuple[Program | None, str]:
        if reason := obstacle(self._model):
            return None, reason
        for module in self._model.modules():
            if isinstance(module, ShardedModule):
                module.eval()  # It packs weights that have been used unpacked.
        try:
            with self._lockstep.unchecked():
                graph = capture(self._model)
            return Program(graph, _cache_type(self._model, graph), self._model.config), ""
        except NotReplayableError as error:
            return None, str(error)
        except Exception as error:  # The model's own code has met a stand-in, or a tool is missing.
            _LOG.debug("capturing failed", exc_info=True)
            return None, " ".join(f"capturing it raised {type(error).__name__}: {error}".split())

    def takes(self, inputs: dict[str, Any]) -> bool:
        """Whether a program could make a forward pass with these arguments."""
        if others := [name for name, x in inputs.items() if name not in _TAKEN and _is_given(x)]:
            self.tell(f"it is given {others[0]}")
        elif torch.is_autocast_enabled("cpu"):
            self.tell("autocast is on")
        else:
            return not (torch.is_grad_enabled() or torch.compiler.is_compiling())
        return False

    def page(self, inputs: dict[str, Any]) -> None:
        """Makes the cache of a `generate` a paged one, if the model can be replayed."""
        cache = inputs[CACHE]
        is_paged = isinstance(cache, PagedCache)
        if not is_paged and (type(cache) is not DynamicCache or cache.offloading):
            self.tell(f"its cache is a {type(cache).__name__}")
        elif not is_paged and cache.get_seq_length():
            self.tell("its cache was filled eagerly, or has been looked into")
        elif self.takes(inputs) and (program := self.refresh()) and not is_paged:
            if program.layout.has_states and any(vars(x).get("record_past") for x in cache.layers):
                self.tell("a draft's recurrent layers must be able to take tokens back")
            else:
                PagedCache.adopt(cache, program.layout)

    def program_for(self, cache: Any, is_generating: bool) -> Program | None:
        if not isinstance(cache, PagedCache):
            return None
        program = self.current() if is_generating else self.refresh()
        if program is not None and program.layout != cache.pages.layout:
            self.tell("the model has changed since its cache was filled")
            return None
        return program

    def columns(self, cache: PagedCache, inputs: dict[str, Any]) -> tuple[Any, ...] | None:
        """The arguments of `cache.run`, if those of a forward pass allow it."""
        ids, positions = inputs.get("input_ids"), inputs.get("position_ids")
        kept = inputs.get("logits_to_keep", 0)
        if (
            not isinstance(ids, Tensor)
            or ids.dim() != 2
            or not ids.numel()
            or type(kept) is not int
        ):
            return None
        if ids.dtype not in (torch.int64, torch.int32) or inputs.get("use_cache") is False:
            return None
        if positions is None:
            positions = torch.arange(ids.shape[1])[None] + cache.columns
        kept = min(kept, ids.shape[1]) or ids.shape[1]
        starts = cache.starts_after(inputs.get("attention_mask"), ids.shape, kept)
        if starts is None or positions.shape not in (ids.shape, (1, ids.shape[1])):
            self.tell("its mask or its positions are more than padding on the left")
            return None
        return ids, positions.expand_as(ids), starts, kept

    def forward(self, inputs: dict[str, Any], eager: Callable[[], Any], is_generating: bool) -> Any:
        cache = inputs.get(CACHE)
        if not isinstance(cache, PagedCache):
            return eager()
        program = self.takes(inputs) and self.program_for(cache, is_generating)
        if not program or (columns := self.columns(cache, inputs)) is None:
            cache.make_dense()
            return eager()
        fields: Any = {"logits": cache.run(program, *columns), CACHE: cache}
        output = CausalLMOutputWithPast(**fields)
        return output.to_tuple() if inputs.get("return_dict") is False else output
