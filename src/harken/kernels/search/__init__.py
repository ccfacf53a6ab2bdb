"""The inner loops of searches, and sums over graphs."""
