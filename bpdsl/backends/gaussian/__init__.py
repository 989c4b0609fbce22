"""Kernels for sparse Gaussians: elimination, selected inversion and belief propagation."""
