"""Mixture of experts. Every function is collective, and takes any number of tokens on each rank.

Of `num_experts` in all, each rank holds those that torch.tensor_split gives it. A rank's *rows* are
the choices, of all ranks' tokens, of one of its experts: sorted by expert, and then by rank, token
and choice. `activations` and `out_dtype` are as for the other fused operators.
"""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import torch
import torch.distributed as dist
from torch import Tensor
from torch._compile import _disable_dynamo

from tileweave.torch._arguments import MisfitError, autocast, given, prepared, require_fit
from tileweave.torch._gradients import guard_packed
from tileweave.torch._groups import resolve
from tileweave.torch._moe_ffn import ffn
from tileweave.torch._moe_gradients import Homebound, Outbound, Routes
from tileweave.torch._packed import PackedWeight, as_weight
from tileweave.torch._quantized import Quantized, as_input

_Function = TypeVar("_Function", bound=Callable[..., Any])

Experts = Tensor | PackedWeight | Quantized | Sequence[PackedWeight] | Sequence[Tensor]


def _as_projection(name: str, experts: Any) -> list[Tensor]:
    listed = isinstance(experts, list | tuple)
    tensors = [as_weight(name, each) for each in (experts if listed else [experts])]
    kinds = (
        {(t.dim(), t.shape[0] if t.dtype == torch.uint8 else t.shape) for t in tensors if t.dim()}
        if listed
        else set()
    )
    if listed and (len(kinds) != 1 or any(t.dim() != 2 for t in tensors)):
        raise MisfitError(
            f"{name} is a list; it must hold matrices of one shape, all packed or none. A rank "
            "without experts passes a [0,K,N] tensor"
        )
    if not listed and tensors[0].dim() != 3:
        raise MisfitError(f"{name} has {tensors[0].dim()} dimensions; it must be [experts,K,N]")
    if listed and tensors[0].dtype != torch.uint8:
        tensors = [torch.stack(tensors)]
    return [autocast(t) for t in tensors] if torch.is_autocast_enabled("cpu") else tensors


def _as_tokens(name: str, x: Any, activations: Any, out_dtype: Any) -> tuple[tuple[Any, ...], Any]:
    return as_input(
        name, autocast(x) if torch.is_autocast_enabled("cpu") else x, activations, out_dtype
    )


def moe_ffn(
    x: Tensor | Quantized,
    expert_ids: Tensor,
    weights: Tensor,
    w_gate_up: Experts,
    w_down: Experts,
    group: dist.ProcessGroup | None = None,
    *,
    gate_up_bias: Tensor | None = None,
    down_bias: Tensor | None = None,
    activation: str = "swiglu",
    num_experts: int | None = None,
    activations: str | None = None,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    """Σ weight · (silu(gate) · up) @ w_down over each token's experts, as [T,H].

    `x` is [T,H], and `expert_ids` and `weights` are [T,top_k]; an id of -1 is left out. This rank's
    E experts are `w_gate_up` [E,H,2I], with the gate's columns first, and `w_down` [E,I,H], with
    biases [E,2I] and [E,H]. By default all ranks hold E. With activation="gpt_oss", gate and up
    columns alternate, and are clamped as in that model.
    """
    ranks = resolve(group)

    def prepare() -> tuple[Any, ...]:
        optional = given(gate_up_bias=gate_up_bias, down_bias=down_bias, num_experts=num_experts)
        require_fit(expert_ids=expert_ids, weights=weights, activation=activation, **optional)
        tokens, dtype = _as_tokens("x", x, activations, out_dtype)
        gate_up, down = _as_projection("w_gate_up", w_gate_up), _as_projection("w_down", w_down)
        held = gate_up[0].shape[0] if gate_up[0].dim() == 3 else len(gate_up)
        experts = held * ranks.size() if num_experts is None else num_experts
        return (
            *tokens,
            expert_ids,
            weights,
            experts,
            gate_up,
            gate_up_bias,
            down,
            down_bias,
            activation,
            dtype,
        )

    out: Tensor = ffn(*prepared("moe_ffn", ranks, prepare), ranks.group_name)
    return guard_packed(out, w_gate_up, w_down)


def _outside_graphs(function: _Function) -> _Function:
    """For functions whose shapes depend on the data. It does not import Dynamo, which is slow."""
    disabled = _disable_dynamo(function)

    @functools.wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        return (disabled if "torch._dynamo" in sys.modules else function)(*arguments, **options)

    return cast(_Function, call)


@_outside_graphs
def moe_dispatch(
    x: Tensor | Quantized,
    expert_ids: Tensor,
    num_experts: int,
    group: dist.ProcessGroup | None = None,
    *,
    activations: str | None = None,
    out_dtype: torch.dtype | None = None,
) -> tuple[Tensor, Tensor]:
    """Returns each row's token of `x` [T,H], and how many rows each of this rank's experts has.

    A token goes to a rank once, however many of its experts are there.
    """
    ranks = resolve(group)

    def prepare() -> tuple[Any, ...]:
        require_fit(expert_ids=expert_ids, num_experts=num_experts)
        (values, *form), dtype = as_input("x", x, activations, out_dtype)
        routes = Routes(expert_ids, num_experts, ranks.group_name).needing(inputs=[values])
        return values, None, form, routes, dtype

    rows, counts = Outbound.apply(*prepared("moe_dispatch", ranks, prepare))
    return rows, counts


@_outside_graphs
def moe_combine(
    rows: Tensor,
    expert_ids: Tensor,
    weights: Tensor,
    num_experts: int,
    group: dist.ProcessGroup | None = None,
) -> Tensor:
    """Sends the experts' `rows` back, and returns each token's weighted sum of its own."""
    ranks = resolve(group)
    arguments = {
        "rows": rows,
        "expert_ids": expert_ids,
        "weights": weights,
        "num_experts": num_experts,
    }
    prepared("moe_combine", ranks, lambda: require_fit(**arguments))
    routes = Routes(expert_ids, num_experts, ranks.group_name).needing(inputs=[rows, weights])
    out: Tensor = Homebound.apply(rows, None, weights, (None, None, 0), routes, rows.dtype)
    return out


def _grouped(
    a: Any,
    counts: Any,
    b: Any,
    bias: Any,
    group: dist.ProcessGroup,
    options: tuple[Any, Any],
    sends_a: bool,
) -> tuple[Any, ...]:
    if isinstance(counts, list | tuple):
        if wrong := [n for n in counts if not isinstance(n, int) or not 0 <= n < 2**31]:
            raise MisfitError(f"counts holds {wrong[0]!r}; it must hold numbers of rows")
        counts = torch.tensor(counts, dtype=torch.int64)
    require_fit(counts=counts, **given(bias=bias))
    if counts.dim() != 1 or counts.dtype not in (torch.int64, torch.int32) or (counts < 0).any():
        raise MisfitError(f"counts is {counts}; it must hold a number of rows for each expert")
    (values, *form), dtype = _as_tokens("a", a, *options)
    total = sum(counts.tolist())
    if values.dim() != 2 or (total != len(values) if sends_a else total >= 2**31):
        raise MisfitError(f"a has shape {list(a.shape)}, and counts adds up to {total} rows")
    routes = Routes(torch.repeat_interleave(counts).unsqueeze(1), len(counts), group.group_name)
    projection = _as_projection("b", b)
    routes = routes.needing(inputs=[values, bias, *projection], b=projection if sends_a else [])
    return values, (form, routes, dtype, *projection)


@_outside_graphs
def alltoallv_grouped_matmul(
    a: Tensor | Quantized,
    counts: Tensor | Sequence[int],
    b: Experts,
    bias: Tensor | None = None,
    group: dist.ProcessGroup | None = None,
    *,
    activations: str | None = None,
    out_dtype: torch.dtype | None = None,
) -> tuple[Tensor, Tensor]:
    """Sends the rows of `a` [S,K] to their experts, and multiplies them by `b` [E,K,N].

    `a` is sorted by expert, and `counts` says how many of its rows each expert of all ranks gets.
    Returns this rank's rows, and how many each of its experts has.
    """
    ranks, options = resolve(group), (activations, out_dtype)
    values, rest = prepared(
        "alltoallv_grouped_matmul",
        ranks,
        lambda: _grouped(a, counts, b, bias, ranks, options, sends_a=True),
    )
    rows, received = Outbound.apply(values, bias, *rest)
    return guard_packed(rows, b), received


@_outside_graphs
def grouped_matmul_alltoallv(
    a: Tensor | Quantized,
    counts: Tensor | Sequence[int],
    b: Experts,
    bias: Tensor | None = None,
    group: dist.ProcessGroup | None = None,
    *,
    activations: str | None = None,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    """Multiplies this rank's rows `a` by their experts `b` [E,K,N], and sends each back.

    `counts` is what alltoallv_grouped_matmul was given, and the result is in the order of its `a`.
    """
    ranks, options = resolve(group), (activations, out_dtype)
    values, rest = prepared(
        "grouped_matmul_alltoallv",
        ranks,
        lambda: _grouped(a, counts, b, bias, ranks, options, sends_a=False),
    )
    out: Tensor = Homebound.apply(values, bias, None, *rest)
    return guard_packed(out, b)
