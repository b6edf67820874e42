"""Tensors of which a rank holds only a part, or nothing yet."""
