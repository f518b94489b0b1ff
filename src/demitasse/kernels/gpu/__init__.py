"""Tuned kernels for all GPU dialects. None uses atomics, and only those for tensor cores know of warps."""
