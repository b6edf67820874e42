"""The product of two matrices."""
