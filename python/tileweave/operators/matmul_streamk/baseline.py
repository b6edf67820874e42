from tileweave.operators.matmul.baseline import by_fp32, direct

__all__ = ["by_fp32", "direct"]
