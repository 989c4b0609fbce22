"""Pictures. A model's diagram or a result's charts become a `Scene`, which `svg` or `png` writes.

`files` is the way in for an output format.
"""
