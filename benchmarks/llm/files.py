"""The language models of the race, as the builder of onnxruntime-genai writes them."""

import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import torch
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM, LlamaConfig

from models.download import download
from models.manifest import Source, zoo_folder

SMOLLM2 = Source(
    repo="HuggingFaceTB/SmolLM2-135M-Instruct",
    revision="12fd25f77366fa6b3b4b768ec3050bf629380bac",
    license="Apache-2.0",
    sha256={
        "config.json": "8eb740e8bbe4cff95ea7b4588d17a2432deb16e8075bc5828ff7ba9be94d982a",
        "model.safetensors": "5af571cbf074e6d21a03528d2330792e532ca608f24ac70a143f6b369968ab8c",
        "tokenizer.json": "9ca9acddb6525a194ec8ac7a87f24fbba7232a9a15ffa1af0c1224fcd888e47c",
        "tokenizer_config.json": "4ec77d44f62efeb38d7e044a1db318f6a939438425312dfa333b8382dbad98df",
    },
)
MODELS = ["smollm2", "llama-1b"]
PRECISIONS = ["int4", "fp32", "fp16"]


def made_once(path: Path, make: Callable[[Path], None]) -> Path:
    if not path.exists():
        partial = path.with_name(f"{path.name}.part")
        partial.parent.mkdir(parents=True, exist_ok=True)
        make(partial)
        partial.rename(path)
    return path


def folder_of(model: str) -> Path:
    return zoo_folder().with_name("language-models") / model


def _save_random_llama(folder: Path) -> None:
    """With the sizes of Llama 3.2 1B. The builder wants a tokenizer, which nothing here uses."""
    config = LlamaConfig(
        vocab_size=128256,
        hidden_size=2048,
        intermediate_size=8192,
        num_hidden_layers=16,
        num_attention_heads=32,
        num_key_value_heads=8,
        max_position_embeddings=8192,
        tie_word_embeddings=True,
    )
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    for file in download(SMOLLM2).glob("tokenizer*"):
        shutil.copyfile(file, folder / file.name)


def checkpoint_of(model: str) -> Path:
    return download(SMOLLM2) if model == "smollm2" else made_once(folder_of(model) / "checkpoint", _save_random_llama)


def onnx_folder(model: str, precision: str) -> Path:
    """Its head scores only the last token, as llama.cpp's does."""

    def build(folder: Path) -> None:
        options = ["-i", checkpoint_of(model), "-o", folder, "-p", precision, "-e", "cpu", "-c", folder / "cache"]
        command = [sys.executable, "-m", "onnxruntime_genai.models.builder", *map(str, options)]
        subprocess.run(
            [*command, "--extra_options", "prune_lm_head=true", "hf_token=false"], stdout=sys.stderr, check=True
        )

    return made_once(folder_of(model) / precision, build)


def text_file() -> Path:
    """The tokens of Python's reference manual, as SmolLM2 reads it."""

    def save(file: Path) -> None:
        tokenizer = Tokenizer.from_file(str(download(SMOLLM2) / "tokenizer.json"))
        text = "\n".join(topics[name] for name in ("execmodel", "objects", "types"))
        with file.open("wb") as stream:
            np.save(stream, np.array([tokenizer.encode(text).ids], np.int64))

    return made_once(folder_of("text.npy"), save)
