"""Every dotted path into typedgrad that the plugin knows. A test resolves each of them."""

VARIABLE = "typedgrad.core.variable.Variable"
METHODS = "typedgrad.ops.methods.Methods"
FUNCTION = "typedgrad.core.function.Function"
CHECKPOINT = "typedgrad.core.recomputation.checkpoint"
ELEMENTWISE_OP = "typedgrad.ops.custom.ElementwiseOp"

MODULE = "typedgrad.nn.module.Module"
MODULE_TO = f"{MODULE}.to"
PARAMETER = "typedgrad.nn.parameter.Parameter"
BUFFER = "typedgrad.nn.parameter.Buffer"
VARIABLE_CLASSES = (VARIABLE, PARAMETER, BUFFER)
SOME_MODULE = "typedgrad.nn.structure.SomeModule"
SEQUENTIAL_GET = "typedgrad.nn.structure.Sequential.__getitem__"
SEQUENTIAL_SET = "typedgrad.nn.structure.Sequential.__setitem__"

DEVICES = "typedgrad.backends.devices"
DEVICE = f"{DEVICES}.Device"

RANKS = {f"typedgrad.annotations.ranks.D{rank}": rank for rank in range(7)}
ANY_RANK = "typedgrad.annotations.ranks.DN"
KNOWN = "typedgrad.annotations.ranks.Known"
SIZE = "typedgrad.annotations.ranks.Size"
TYPEVARS = "typedgrad.annotations.typevars"
DIMS = "typedgrad.dims"

NN = "typedgrad.nn"
NN_UTILS = "typedgrad.nn.utils"

# Prefixes.
BACKENDS = "typedgrad.backends."
WITHOUT_OPS = ("typedgrad.rules.", BACKENDS, "typedgrad.mypy.")
WITH_LIBRARY_TYPEVARS = (f"{TYPEVARS}.", "typedgrad.nn.layer.")


def in_library(fullname: str) -> bool:
    return fullname.startswith("typedgrad.")
