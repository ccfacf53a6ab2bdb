"""Utterances, and the files that list them."""
