"""Normalisers, segmenters, tokenizers and language names."""
