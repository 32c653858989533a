"""The size algebra and each op's rule: pure functions that mypy, the dry run and the guards share.

`typedgrad.rules.registry` says what a rule takes and gives.
"""
