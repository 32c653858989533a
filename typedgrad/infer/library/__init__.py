"""Models of typedgrad itself. Whatever has a rule is answered by that rule."""
