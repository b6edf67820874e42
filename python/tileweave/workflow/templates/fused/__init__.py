from .kernel import my_operator

__all__ = ["my_operator"]
