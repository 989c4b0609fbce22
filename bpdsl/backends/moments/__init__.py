"""Kernels of expectation propagation."""
