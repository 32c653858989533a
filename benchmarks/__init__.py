"""typedgrad beside its peers: `python -m benchmarks --help`. docs/speed.md has the method."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime would send reports over the network.
