"""Sentence embeddings with all-MiniLM-L6-v2. With `import onnxruntime as ort`, this is a script for ONNX Runtime.

pip install huggingface_hub "tokenizers>=1"
python embed_sentences.py embeddings.npy "A first sentence." "And a second."
"""

import sys

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Padding, Tokenizer

import twinrun.onnxruntime as ort

MODEL = "Xenova/all-MiniLM-L6-v2"
output, *sentences = sys.argv[1:]

tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
tokenizer.padding = Padding()
encodings = tokenizer.compile().encode_batch(sentences)
mask = np.array([encoding.attention_mask for encoding in encodings])
feed = {
    "input_ids": np.array([encoding.ids for encoding in encodings]),
    "token_type_ids": np.array([encoding.type_ids for encoding in encodings]),
    "attention_mask": mask,
}

options = ort.SessionOptions()
options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
session = ort.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"), options, providers=["CPUExecutionProvider"])
(tokens,) = session.run([session.get_outputs()[0].name], feed)

sums = (tokens * mask[..., None]).sum(axis=1)
embeddings = sums / np.linalg.norm(sums, axis=1, keepdims=True)
np.save(output, embeddings)
print("Similarities:", np.round(embeddings @ embeddings.T, 3), sep="\n")
