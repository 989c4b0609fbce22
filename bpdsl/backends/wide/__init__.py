"""Loops for graphs that are too wide to eliminate: join graphs, dual bounds, and search."""
