"""Shows what `infer/` has found: in an editor, and for `typedgrad shapes`.

Only `server.py` needs pygls.
"""
