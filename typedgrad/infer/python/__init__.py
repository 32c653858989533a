"""Models of Python's builtins, of parts of its standard library, and of NumPy."""
