"""Tileweave: kernels that compute and communicate at once."""

__all__ = ["__version__"]

__version__: str = "0.1.0"
