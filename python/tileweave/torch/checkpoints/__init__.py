"""Reads the files of checkpoints as tensors that are not in memory yet."""
