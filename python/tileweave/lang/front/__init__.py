"""Reads a kernel's Python, traces it, and proves how its blocks can share the work."""
