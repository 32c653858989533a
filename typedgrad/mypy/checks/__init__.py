"""What the hooks check, one kind of expression or statement a file."""
