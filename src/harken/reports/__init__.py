"""Scores and findings, laid out for people: as text and as pages."""
