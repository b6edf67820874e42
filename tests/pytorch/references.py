"""Inputs that every rank can make for every rank, and float64 results."""

import zlib

import torch

TOLERANCES = {torch.float32: 2**-11, torch.float16: 2**-8, torch.bfloat16: 2**-7}
OPERATORS = ["allgather_matmul", "matmul_reduce_scatter", "matmul_allreduce"]


def normal(*shape, key, dtype=torch.float32):
    generator = torch.Generator().manual_seed(zlib.crc32(repr(key).encode()))
    return torch.randn(shape, generator=generator).to(dtype)


def whole_numbers(*shape, key, dtype=torch.float32):
    return (normal(*shape, key=key) * 2).round().clamp(-4, 4).to(dtype)


def operands(name, rank, rows, k, n, dtype=torch.float32, make=normal):
    """What may differ between ranks does."""
    k, n = (k, n + rank) if name == "allgather_matmul" else (k + rank, n)
    bias_key = "bias" if name == "matmul_allreduce" else ("bias", rank)
    return (
        make(*rows, k, key=("a", rank), dtype=dtype),
        make(k, n, key=("b", rank), dtype=dtype),
        make(n, key=bias_key, dtype=dtype),
    )


def results(name, inputs, dim=-2):
    """Every rank's result, from every rank's (a, b, bias)."""
    inputs = [[tensor.double() for tensor in own] for own in inputs]
    if name == "allgather_matmul":
        whole = torch.cat([a for a, _, _ in inputs], dim)
        return [whole @ b + bias for _, b, bias in inputs]
    total = sum(a @ b for a, b, _ in inputs)
    parts = (
        [total] * len(inputs)
        if name == "matmul_allreduce"
        else total.tensor_split(len(inputs), dim)
    )
    return [part + bias for part, (_, _, bias) in zip(parts, inputs, strict=True)]


def assert_near(actual, expected):
    assert actual.shape == expected.shape
    limit = TOLERANCES[actual.dtype] * expected.abs().clamp(min=1)
    assert ((actual.double() - expected).abs() <= limit).all(), (actual - expected).abs().max()
