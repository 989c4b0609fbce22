"""Whole-array arithmetic, written once for NumPy and for PyTorch."""
