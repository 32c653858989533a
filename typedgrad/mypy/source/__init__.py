"""What the source around a call says: its arguments, the bindings of names, earlier tests."""
