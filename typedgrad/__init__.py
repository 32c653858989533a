"""Deep learning in which a wrong dtype, rank, size or device is found before training starts."""

import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from typedgrad._exports import *  # noqa: F403
    from typedgrad._exports import __all__ as __all__
else:

    def _load():
        """Import the library, and put its public names here."""
        from typedgrad import _exports
        from typedgrad.backends.dtypes import NUMPY_TYPES
        from typedgrad.core.pytorch_hints import advising
        from typedgrad.ops.exchange import unpickle
        from typedgrad.rules.pytorch_hints import OF_THE_PACKAGE

        names = {name: getattr(_exports, name) for name in _exports.__all__ if name != "bf16"}
        globals().update(names, __all__=_exports.__all__, _unpickle_variable=unpickle)
        advise = advising(__name__, OF_THE_PACKAGE)

        def find(name):
            """`bf16` waits until it is asked for, since ml_dtypes is slow to import."""
            return globals().setdefault(name, NUMPY_TYPES[name]) if name == "bf16" else advise(name)

        globals().update(__getattr__=find, __dir__=lambda: sorted({*globals(), "bf16"}))
        # Pickles of Variables name this function, so it is given a path that will never change.
        unpickle.__module__, unpickle.__qualname__ = __name__, "_unpickle_variable"

    if "mypy.build" not in sys.modules:
        _load()
    else:
        # mypy passes through here on its way to the plugin, which needs `rules/` and not even
        # NumPy. So in its process the library waits until one of its names is asked for.
        def __getattr__(name):
            del globals()["__getattr__"]
            _load()
            return getattr(sys.modules[__name__], name)
