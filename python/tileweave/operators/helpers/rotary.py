"""Rotary embedding, and the norms of queries and keys."""

from typing import Any

import tileweave.lang as tl


def rotated(x: Any, cos: Any, sin: Any) -> Any:
    """Turns each even channel with the next. The tables have an entry for each channel."""
    channels = tl.arange(x.shape[-1])
    partners = tl.take(x.astype(tl.f32), channels ^ 1)
    return x * cos + partners * sin * tl.where(channels & 1 == 0, -1.0, 1.0)


def rotate_tail(x: tl.Tensor, cos: Any, sin: Any) -> None:
    """In place, as many of a window's last channels as the tables have."""
    width = cos.shape[-1]
    tail = x[:, x.shape[1] - width : x.shape[1]]
    assert tail.shape[1] == width, "the tables have more channels than the window"
    tail[...] = rotated(tail, cos, sin)


def inverse_rms(x: Any, eps: float) -> Any:
    """A column with 1 / sqrt(mean(x²) + eps) for each row."""
    return 1 / tl.sqrt((x * x).mean(axis=1) + eps)


def normalised(x: Any, eps: float = 1e-6) -> Any:
    """Each row over its length, sqrt(Σ x² + eps)."""
    return x * (1 / tl.sqrt((x * x).sum(axis=1) + eps))
