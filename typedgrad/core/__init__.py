"""Variable, Op, Function and the backward pass."""
