"""ONNX Runtime on PyTorch's model, with all its graph optimisations."""

import os
import subprocess
import sys
import tempfile

import onnxruntime

from benchmarks import workloads
from benchmarks.registry import Step, enter

# In a process of its own, so that PyTorch does not count towards this one's memory.
_EXPORT = """
import sys, torch
from benchmarks.contenders.pytorch import model_for
model, image = model_for("efficientnet").eval(), torch.zeros(1, 3, 224, 224)
torch.onnx.export(model, (image,), sys.argv[1], input_names=["image"], dynamo=False)
"""


@enter("ONNX Runtime", "efficientnet", slow=True)
def efficientnet() -> Step:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ["OMP_NUM_THREADS"])
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "model.onnx")
        subprocess.run([sys.executable, "-W", "ignore", "-c", _EXPORT, path], check=True)
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    feed = {"image": workloads.normal("image", (1, 3, 224, 224))}
    return lambda: session.run(None, feed)[0]
