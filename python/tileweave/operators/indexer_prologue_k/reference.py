import functools
from typing import Any

import numpy as np

from tileweave.operators import _roundings as rd
from tileweave.operators._references import up2, wide
from tileweave.operators._samples import tables


def prepare(arguments: dict[str, Any], case: Any) -> None:
    pages, rng = len(arguments["cache"]), case.rng
    slots = pages * case.ps
    arguments["cache_index"] = (
        rng.integers(-1, slots, case.t) if case.repeats else rng.permutation(slots)[: case.t]
    )
    arguments |= tables(case, case.t, 64)


def indexer_prologue_k(
    latent: Any, w_k: Any, gamma: Any, cache_index: Any, cache: Any, cache_scales: Any, **given: Any
) -> tuple[Any, Any]:
    x = rd.rounded(*rd.product(wide(latent), wide(w_k)))
    x = rd.rope(*rd.rounded(*rd.rms(*x, wide(gamma), 1e-6)), given["cos"], given["sin"])
    k = rd.quantized(
        *x,
        lambda top: up2(np.maximum(top, 6 * 2.0**-126) / 6),
        functools.partial(rd.e2m1, ties_to_zero=True),
        rd.bf16,
    )
    return (
        rd.with_rows(cache, cache_index, k.bytes(is_fp4=True)),
        rd.with_rows(cache_scales, cache_index, k.scales),
    )
