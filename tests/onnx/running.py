"""Runs exported files in ONNX Runtime, beside the model."""

import numpy as np
import onnx
import onnxruntime

import typedgrad as tg
from typedgrad.jit import trees


def variables_in(tree):
    found = []
    trees.flatten(tree, found, lambda x: True)
    return found


def session_for(path):
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def run(session, *inputs):
    names = [x.name for x in session.get_inputs()]
    arrays = [np.array(x.to(tg.CPU()).numpy(), order="C") for x in variables_in(inputs)]
    return session.run(None, dict(zip(names, arrays, strict=True)))


def assert_agrees(session, model, *inputs, tolerance=1e-4):
    with tg.no_grad():
        wanted = [y.to(tg.CPU()).numpy() for y in variables_in(model(*inputs))]
    for have, want in zip(run(session, *inputs), wanted, strict=True):
        assert (have.dtype, have.shape) == (want.dtype, want.shape)
        if want.dtype.kind != "f":
            np.testing.assert_array_equal(have, want)
            continue
        scale = min(np.abs(want[np.isfinite(want)]).max(initial=1), 10)
        np.testing.assert_allclose(have, want, tolerance, tolerance * scale / 10)


def ops_in(path):
    return [node.op_type for node in onnx.load(path).graph.node]
