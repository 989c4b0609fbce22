"""Methods for discrete models where an exact answer does not fit."""
