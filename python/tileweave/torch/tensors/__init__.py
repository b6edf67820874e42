"""Tensors of which a rank holds only a part, or nothing yet."""

from tileweave.torch.tensors import _dispatch  # noqa: F401
