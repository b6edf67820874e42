"""Layers and whole Transformers models that are divided among the ranks."""
