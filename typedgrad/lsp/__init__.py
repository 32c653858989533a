"""Shows what `infer/` has found: in an editor, and for `typedgrad shapes`.

Only `server.py` and `features.py` need the `lsp` extra.
"""
