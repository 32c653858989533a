"""ONNX Runtime on PyTorch's model, with all its graph optimisations."""

import os
import subprocess
import sys
import tempfile

import numpy as np
import onnxruntime

from benchmarks.models import MODELS
from benchmarks.registry import Step, enter

# In a process of its own, so that PyTorch does not count towards this one's memory.
_EXPORT = """
import sys, numpy, torch
from benchmarks import workloads
from benchmarks.contenders import models_pytorch, pytorch
name, path = sys.argv[1:]
if name == "efficientnet":
    model = pytorch.model_for(name).eval()
    x = torch.from_numpy(workloads.normal("image", (1, 3, 224, 224)))
else:
    model, (x,) = models_pytorch.built(name)
torch.onnx.export(model, (x,), path, input_names=["x"], dynamo=False)
numpy.save(path + ".npy", x.numpy())
"""


def inference(name: str) -> Step:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ["OMP_NUM_THREADS"])
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "model.onnx")
        subprocess.run([sys.executable, "-W", "ignore", "-c", _EXPORT, name, path], check=True)
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        feed = {"x": np.load(path + ".npy")}
    return lambda: session.run(None, feed)[0]


for _name in ("efficientnet", *(name for name, model in MODELS.items() if not model.optimizer)):
    enter("ONNX Runtime", _name, name=_name)(inference)
