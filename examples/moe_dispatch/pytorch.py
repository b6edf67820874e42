"""Importing this defines torch.ops.example.moe_dispatch."""

from . import kernel

moe_dispatch = kernel.moe_dispatch.register("example::moe_dispatch")
