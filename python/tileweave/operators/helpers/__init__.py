"""The ideas that the library's kernels share, for kernels of your own. Each module is public."""
