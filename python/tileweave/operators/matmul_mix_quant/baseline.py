from tileweave.operators.quant_matmul_mx.baseline import by_arithmetic, by_table

__all__ = ["by_arithmetic", "by_table"]
