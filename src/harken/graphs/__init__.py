"""Tries, n-gram models, lexicons, CTC graphs and lattices, all as arrays."""
