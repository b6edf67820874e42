"""Makes torch.compile keep every collective call, and keep the calls in their order.

A compiler may drop, merge and reorder pure operators, and may do so differently on each rank. So
in a traced graph each call claims to write a token, its `order` argument. That token is local to
the graph, since a shared one that is saved for the backward pass would look modified after a second
forward pass. What keeps unused calls alive is copying it to a global tensor.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.compiler import is_dynamo_compiling

from tileweave.torch._adapter import ops

_LIBRARY = torch.library.Library("tileweave", "FRAGMENT")

# One for all groups, since calls in different groups can wait for each other too.
with torch.inference_mode(False):
    _GLOBAL = torch.zeros(1, device="cpu", dtype=torch.float32)


def collective(name: str) -> Callable[..., Tensor]:
    """The operator `name` as a function of all its arguments but `order`."""
    eager = getattr(ops, name).default.op  # Half a microsecond less than the overload itself.
    traced = getattr(ops, f"_python_{name}").default

    def call(*arguments: Any) -> Any:
        if is_dynamo_compiling():
            return traced(*arguments, _GLOBAL)
        return eager(*arguments)

    return call


def define_python_twin(name: str, apply: Callable[..., Any]) -> None:
    """Defines `_python_NAME`, which Dynamo leaves alone and AOTAutograd traces through.

    `apply` makes the call, with a gradient. The operator's Autograd kernel also ends up here.
    """
    schema = getattr(ops, name).default._schema
    defaults = [argument.default_value for argument in schema.arguments]

    def kernel(*given: Any) -> Any:
        *arguments, order = *given, *defaults[len(given) :]
        if not isinstance(order, FunctionalTensor):
            return apply(*arguments, order)
        token = vars(order).get("tileweave_token")
        if token is None:
            token = torch.zeros(1, device="cpu", dtype=torch.float32)
        result = apply(*arguments, token)
        order.copy_(token)
        # The result of an ordinary operator can be saved where a checkpointed region ends. Without
        # one, repeating a call would repeat all that came before it.
        vars(order)["tileweave_token"] = token.neg()
        return result

    _LIBRARY.define(f"_python_{name}{str(schema).removeprefix(schema.name)}")
    _LIBRARY.impl(f"_python_{name}", kernel, "CompositeImplicitAutograd")


def snapshot(token: Tensor | None) -> Tensor | None:
    """A token for a call's gradient. It makes checkpointing repeat the call, as in eager mode."""
    return token.clone() if isinstance(token, FunctionalTensor) else None


@functools.cache
def keep_order_in_inductor() -> None:
    """Chains the calls of a graph as they stand, so that the scheduler cannot swap two.

    Tokens do not tie the calls of a backward graph to each other, or those of the fusion pass.
    """
    from torch._inductor import lowering  # Importing Inductor takes seconds.
    from torch._inductor.virtualized import V

    def lower(op: Any, *given: Any, **named: Any) -> Any:
        state = vars(V.graph)
        if "tileweave_token" not in state:
            state["tileweave_token"] = lowering.empty_strided(
                [1], [1], dtype=torch.float32, device=torch.device("cpu")
            )
        rest = op._schema.arguments[len(given) : -1]
        arguments = [*given, *(named.get(one.name, one.default_value) for one in rest)]
        del arguments[len(op._schema.arguments) - 1 :]
        handler = lowering.fallback_handler(op, add_to_fallback_set=False)
        return handler(*arguments, state["tileweave_token"])

    for name in torch._C._dispatch_get_all_op_names():
        if name.startswith("tileweave::") and "::_python_" not in name:
            op = getattr(ops, name.removeprefix("tileweave::")).default
            if op._schema.is_mutable:
                lowering.lowerings[op] = functools.partial(lower, op)
