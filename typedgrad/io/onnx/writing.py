"""Makes ONNX's protocol buffers of a built graph, checks them, and writes the file."""

import contextlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from typedgrad.backends.dtypes import NUMPY_TYPES
from typedgrad.io.files import PathLike, replacing
from typedgrad.io.onnx import ExportError
from typedgrad.io.onnx.builder import Builder, OnnxNode, Tensor

OPSET, _IR_VERSION = 20, 9
_MOST_BYTES = 2**31 - 2**27  # Of weights in the file. A protocol buffer holds under 2 GiB.
_SMALL = 1024  # Shapes and axes, which the checker reads, have fewer bytes than this.
_PAGE = 4096


def write(onnx: Any, g: Builder, path: PathLike) -> None:
    nodes = _needed(g)
    used = dict.fromkeys(x for node in nodes for x in node.inputs if x is not None)
    constants = {x: x.values for x in used if x.values is not None}
    _give_names(
        dict.fromkeys([*g.inputs, *g.outputs, *constants, *(y for n in nodes for y in n.outputs)])
    )
    weights = {x: values for x, values in constants.items() if values.nbytes > _SMALL}
    helper, to_proto = onnx.helper, onnx.numpy_helper.from_array

    def described(x: Tensor, shape: Sequence[Any]) -> Any:
        return helper.make_tensor_value_info(x.name, _code(onnx, NUMPY_TYPES[x.dtype]), shape)

    graph = helper.make_graph(
        [_node_proto(onnx, node) for node in nodes],
        "model",
        [described(x, x.shape) for x in g.inputs],
        [described(y, y.shape) for y in g.outputs],
        [to_proto(values, x.name) for x, values in constants.items() if x not in weights],
    )
    opsets = [helper.make_opsetid("", OPSET)]
    model = helper.make_model(
        graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="typedgrad"
    )
    # The checker copies the model several times, so it gets the weights as inputs without values.
    model.graph.input.extend(described(x, values.shape) for x, values in weights.items())
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise ExportError(f"export_onnx made a graph that ONNX rejects: {error}") from error
    del model.graph.input[len(g.inputs) :]

    beside = Path(f"{Path(path)}.data")
    is_large = sum(values.nbytes for values in weights.values()) > _MOST_BYTES
    outside = replacing(beside) if is_large else contextlib.nullcontext()
    with replacing(path) as file, outside as data:
        for x, values in weights.items():
            tensor = to_proto(values, x.name)
            if data is not None:
                _move_out(onnx, tensor, data, beside.name)
            model.graph.initializer.append(tensor)
        file.write(model.SerializeToString())


def _needed(g: Builder) -> list[OnnxNode]:
    needed: set[Tensor | None] = set(g.outputs)
    nodes = []
    for node in reversed(g.nodes):
        if needed.intersection(node.outputs):
            nodes.append(node)
            needed.update(node.inputs)
    return nodes[::-1]


def _give_names(tensors: Iterable[Tensor]) -> None:
    taken: set[str] = set()
    for number, x in enumerate(tensors):
        x.name = x.name or f"t{number}"
        while x.name in taken:
            x.name += "_"
        taken.add(x.name)


def _code(onnx: Any, dtype: Any) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def _node_proto(onnx: Any, node: OnnxNode) -> Any:
    attributes = {
        name: _code(onnx, value) if isinstance(value, np.dtype) else value
        for name, value in node.attributes.items()
    }
    inputs = ["" if x is None else x.name for x in node.inputs]
    outputs = [y.name for y in node.outputs]
    return onnx.helper.make_node(node.op, inputs, outputs, f"{node.op}_{outputs[0]}", **attributes)


def _move_out(onnx: Any, tensor: Any, data: IO[bytes], location: str) -> None:
    data.write(bytes(-data.tell() % _PAGE))  # So that a runtime can map it.
    offset = data.tell()
    length = data.write(tensor.raw_data)
    onnx.external_data_helper.set_external_data(tensor, location, offset, length)
    tensor.ClearField("raw_data")
