"""Inference on models with real variables."""
