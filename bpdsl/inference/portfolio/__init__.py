"""What `auto` does where an exact answer does not fit at once."""
