import tileweave.lang as tl
from tileweave.operators.flash_attn.kernel import SIGNATURE, attend


# Its rows are so wide that an NPU has room for few.
@tl.kernel(SIGNATURE, cpu={"bq": 128, "bk": 256})
def flash_mla(
    q: tl.Tensor,
    k: tl.Tensor,
    v: tl.Tensor,
    table: tl.Tensor | None,
    plan: tl.Tensor,
    out: tl.Tensor,
    lse: tl.Tensor,
    parts: tl.Tensor,
    sums: tl.Tensor,
    scale: float,
    *,
    d: int,
    dv: int,
    across_heads: bool,
    is_finite: bool,
    bq: int = 8,
    bk: int = 16,
) -> None:
    attend(q, k, v, table, plan, out, lse, parts, sums, scale, across_heads, is_finite, bk)
