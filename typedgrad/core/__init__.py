"""Variable, Function, the backward pass, annotations and guards."""
