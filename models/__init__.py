"""The embedded model and the zoo."""

import os

# Some builds of ONNX Runtime report usage to their makers; this must be set before it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
