"""Applies the accepted updates of fused_recurrent_kda_replayssm."""

from __future__ import annotations

from tileweave.operators._arrays import Array, Updated, indices
from tileweave.operators._public import public
from tileweave.operators.kda_commit import kernel


@public
def kda_commit(checkpoint: Updated, u: Array, k: Array, decay: Array, accepted: Array) -> None:
    """S ← S · diag(decay) + u kᵀ in place, for the first accepted[b] records of each sequence."""
    kernel.kda_commit(u, k, decay, indices(accepted, "accepted", None), checkpoint)
