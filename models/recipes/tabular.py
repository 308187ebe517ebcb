"""Classical models, from scikit-learn."""

from pathlib import Path

import numpy as np
import onnxruntime
from skl2onnx import to_onnx
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from models import compare, inputs
from models.errors import ZooError
from models.manifest import Model


def forest(model: Model, file: Path) -> None:
    width = model.cases[0].inputs[0].shape[1]
    rows, labels = make_classification(4000, width, n_informative=width // 2, n_classes=4, random_state=0)
    rows = rows.astype(np.float32)
    pipeline = make_pipeline(SimpleImputer(), StandardScaler(), RandomForestClassifier(max_depth=10, random_state=0))
    pipeline.fit(rows, labels)
    proto = to_onnx(pipeline, rows[:1], name=model.name, target_opset={"": model.recipe.opset, "ai.onnx.ml": 3})
    file.write_bytes(proto.SerializeToString())

    session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
    for case in model.cases:
        feed = inputs.generate(case)
        probabilities = [dict(enumerate(row)) for row in pipeline.predict_proba(feed["X"])]
        error = compare.worst_error(session.run(None, feed), [pipeline.predict(feed["X"]), probabilities])
        if error > compare.TOLERANCE:
            raise ZooError(f"the export differs from scikit-learn on case {case.name}: relative RMS error {error:.1e}")
