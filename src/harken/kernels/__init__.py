"""Fused CPU operators, compiled by numba. They know operators, never architectures."""
