"""`python -m typedgrad` is the `typedgrad` command."""

import sys

from typedgrad.cli import main

if __name__ == "__main__":
    sys.exit(main())
