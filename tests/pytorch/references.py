"""Inputs that every rank can make for every rank, and float64 results."""

import zlib

import torch

FLOATS = [torch.float32, torch.float16, torch.bfloat16]
OPERATORS = ["allgather_matmul", "matmul_reduce_scatter", "matmul_allreduce"]
ALL_OPERATORS = [*OPERATORS, "alltoall_matmul", "matmul_alltoall"]


def normal(*shape, key, dtype=torch.float32):
    generator = torch.Generator().manual_seed(zlib.crc32(repr(key).encode()))
    return torch.randn(shape, generator=generator).to(dtype)


def whole_numbers(*shape, key, dtype=torch.float32):
    return (normal(*shape, key=key) * 2).round().clamp(-4, 4).to(dtype)


def operands(name, rank, rows, k, n, dtype=torch.float32, make=normal, size=3):
    """What may differ between ranks does, and what must divide among `size` ranks does."""
    k, n = (k, n + rank) if name in ("allgather_matmul", "alltoall_matmul") else (k + rank, n)
    depth = k * size if name == "alltoall_matmul" else k
    rows = [count * size for count in rows] if name == "alltoall_matmul" else rows
    n *= size if name == "matmul_alltoall" else 1
    bias_key = "bias" if name == "matmul_allreduce" else ("bias", rank)
    return (
        make(*rows, k, key=("a", rank), dtype=dtype),
        make(depth, n, key=("b", rank), dtype=dtype),
        make(n, key=bias_key, dtype=dtype),
    )


def results(name, inputs, dim=-2):
    """Every rank's result, from every rank's (a, b, bias)."""
    inputs = [[tensor.double() for tensor in own] for own in inputs]
    if name == "allgather_matmul":
        whole = torch.cat([a for a, _, _ in inputs], dim)
        return [whole @ b + bias for _, b, bias in inputs]
    size = len(inputs)
    if name == "alltoall_matmul":
        parts = zip(*(a.tensor_split(size, dim) for a, _, _ in inputs), strict=True)
        return [
            torch.cat(own, -1) @ b + bias for own, (_, b, bias) in zip(parts, inputs, strict=True)
        ]
    if name == "matmul_alltoall":
        parts = zip(*((a @ b + bias).tensor_split(size, -1) for a, b, bias in inputs), strict=True)
        return [torch.cat(own, dim) for own in parts]
    total = sum(a @ b for a, b, _ in inputs)
    parts = (
        [total] * len(inputs)
        if name == "matmul_allreduce"
        else total.tensor_split(len(inputs), dim)
    )
    return [part + bias for part, (_, _, bias) in zip(parts, inputs, strict=True)]


def assert_near(actual, expected, terms=64):
    """Within one rounding to the type of `actual`, after an FP32 sum of `terms` terms.

    Each addition errs by up to 2^-24 of a partial sum, which is about as large as the largest
    result, and the errors add like noise. A chain of sums counts with all its terms.
    """
    assert actual.shape == expected.shape
    if actual.numel() == 0:
        return
    size = expected.double().abs()
    limit = torch.finfo(actual.dtype).eps / 2 * size + 8 * terms**0.5 * 2**-24 * size.max()
    excess = ((actual.double() - expected).abs() / limit.clamp(min=2**-149)).max()
    assert excess <= 1, f"the error is {excess:.3g} times its bound"
