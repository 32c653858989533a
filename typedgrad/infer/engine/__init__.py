"""The interpreter: its values and heap, its control flow, and Python's statements."""
