from typing import Any

from torch import Tensor


def looped(checkpoint: Tensor, u: Tensor, k: Tensor, decay: Tensor, **_: Any) -> None:
    """It takes all records to be accepted."""
    for t in range(u.shape[1]):
        checkpoint.mul_(decay[:, t, :, None])
        checkpoint.addcmul_(u[:, t, ..., None].float(), k[:, t, :, None].float())
