from .kernel import moe_dispatch

__all__ = ["moe_dispatch"]
