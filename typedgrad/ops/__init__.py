"""The Functions and their typed entry points, one family a file."""
