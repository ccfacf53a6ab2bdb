"""From recordings to transcripts, and from transcripts to files."""
