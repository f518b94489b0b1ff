"""Tuned kernels for CPUs, on the compiler's vector extensions."""
