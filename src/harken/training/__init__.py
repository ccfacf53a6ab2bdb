"""One training loop. What differs between models is data: an objective, and a recipe."""
