"""A new pickle names only what a later version must keep anyway."""

import io
import pickle

import pytest

import typedgrad as tg
from tests.released import samples
from tests.released.names import exported

# What is not public, but may never move or be renamed, since pickles name it.
PINNED = {
    "typedgrad": {"_unpickle_variable"},
    "typedgrad.data.batching": {"_Rows"},
    "typedgrad.data.epochs": {"_Cursor", "_Place"},
    "typedgrad.data.loading": {"_Loader", "_stack_columns"},
    "typedgrad.nn.layer": {"LayerRule"},
    "typedgrad.optim.lr_scheduler": {"_cosine"},
    "typedgrad.optim.optimizer": {"_States", "Table"},
}


def test_new_pickles_name_only_what_is_public_or_pinned():
    public, inner = {id(value) for value in exported().values()}, set()

    class Listing(pickle.Unpickler):
        def find_class(self, module, name):
            found = super().find_class(module, name)
            is_stable = id(found) in public or name in PINNED.get(module, ())
            if module.startswith("typedgrad") and not is_stable:
                inner.add(f"{module}.{name}")
            return found

    for name, (use, *arguments) in samples.objects().items():
        copies = Listing(io.BytesIO(pickle.dumps(arguments))).load()
        assert samples.numbers(use(*copies)) == samples.numbers(use(*arguments)), name
    assert not inner


def test_a_pickled_layer_keeps_its_checks():
    layer = pickle.loads(pickle.dumps(tg.nn.BatchNorm1d(4, affine=False)))
    with pytest.raises(tg.ShapeError, match="BatchNorm1d"):
        layer(tg.zeros((2, 3)))
