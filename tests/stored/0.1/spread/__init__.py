from .kernel import spread

__all__ = ["spread"]
