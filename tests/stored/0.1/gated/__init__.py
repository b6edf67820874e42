from .kernel import gated

__all__ = ["gated"]
