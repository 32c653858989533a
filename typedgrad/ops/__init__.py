"""The ops and their typed entry points, one family a file."""

import typedgrad.ops.methods  # noqa: F401 - gives Variable its operators, whichever op is imported.
from typedgrad.ops import einops_backend

einops_backend.install()
