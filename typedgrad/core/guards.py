"""Checks of annotations at run time."""


def guard_methods(cls: type, *names: str) -> None:
    """Guard the annotations of these methods, where a user's class defines them."""
