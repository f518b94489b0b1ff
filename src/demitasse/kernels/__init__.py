"""Candidates for each op, and the kernel language. Nothing here touches a device: it only describes work."""

from demitasse.kernels import catalog  # noqa: F401
