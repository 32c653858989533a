"""Variable, Function and the backward pass."""
