"""One alignment, and every metric made from it."""
