"""Makes the files that the programs read. It runs on ONNX Runtime itself, so that both engines get the same."""

import json
import logging
import shutil
import sys
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnxruntime.quantization import quantize_dynamic
from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.fusion_options import FusionOptions
from onnxruntime.transformers.onnx_model import OnnxModel
from onnxruntime.transformers.optimizer import optimize_model
from PIL import Image, ImageDraw, ImageFont
from piper import PiperVoice, SynthesisConfig
from scipy import signal
from skl2onnx import to_onnx
from skl2onnx.common.data_types import StringTensorType
from sklearn import datasets
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from benchmarks.apps.programs import MINILM, SENTENCES, SPEECH_RATE, VOICE
from benchmarks.llm.files import onnx_folder, text_file


def draw(lines: list[str], size: tuple[int, int], height: int) -> Image.Image:
    page = Image.new("RGB", size, "white")
    font = ImageFont.load_default(height)
    ImageDraw.Draw(page).multiline_text((height // 2, height // 4), "\n".join(lines), "black", font, spacing=height)
    return page


def speak(folder: Path) -> None:
    hf_hub_download(VOICE[0], f"{VOICE[1]}.json")
    voice = PiperVoice.load(hf_hub_download(*VOICE))
    chunks = list(voice.synthesize(" ".join(SENTENCES[:3]), SynthesisConfig(noise_scale=0, noise_w_scale=0)))
    pause = np.zeros(chunks[0].sample_rate)
    audio = np.concatenate([part for chunk in chunks for part in (pause, chunk.audio_float_array)])
    np.save(folder / "speech.npy", (0.8 * signal.resample_poly(audio, SPEECH_RATE, len(pause))).astype(np.float32))


def prepare_native(folder: Path) -> None:
    """sherpa-onnx takes a Piper voice with its settings as metadata, and its phonemes in a table."""
    settings = json.loads(Path(hf_hub_download(VOICE[0], f"{VOICE[1]}.json")).read_text())
    voice = onnx.load(hf_hub_download(*VOICE))
    facts = {"model_type": "vits", "comment": "piper", "language": "English", "voice": settings["espeak"]["voice"]}
    facts |= {"has_espeak": "1", "n_speakers": "1", "sample_rate": str(settings["audio"]["sample_rate"])}
    onnx.helper.set_model_props(voice, facts)
    onnx.save(voice, folder / "sherpa-voice.onnx")
    table = (f"{phoneme} {ids[0]}\n" for phoneme, ids in settings["phoneme_id_map"].items())
    (folder / "sherpa-tokens.txt").write_text("".join(table))
    sentences = PiperVoice.load(hf_hub_download(*VOICE)).phonemize(SENTENCES[2])
    (folder / "phonemes.json").write_text(json.dumps([list(map(ord, phonemes)) for phonemes in sentences]))
    (folder / "silero_vad.onnx").symlink_to(str(resources.files("silero_vad") / "data/silero_vad.onnx"))
    for precision in ("fp32", "int4"):
        (folder / f"smollm2-{precision}").symlink_to(onnx_folder("smollm2", precision))
    (folder / "tokens.npy").symlink_to(text_file())


def train(folder: Path) -> None:
    pixels, digits = datasets.load_digits(return_X_y=True)
    pixels = pixels.astype(np.float32)
    np.save(folder / "digits.npy", pixels[1000:])
    forest, svc = RandomForestClassifier(random_state=0), SVC(probability=True, random_state=0)
    for name, model in [("forest", forest), ("svc", svc)]:
        model.fit(pixels[:1000], digits[:1000])
        (folder / f"{name}.onnx").write_bytes(to_onnx(model, pixels[:1]).SerializeToString())

    descriptions = [load().DESCR for load in (datasets.load_iris, datasets.load_wine, datasets.load_breast_cancer)]
    rows = [(line, topic) for topic, text in enumerate(descriptions) for line in text.splitlines() if len(line) > 20]
    lines, topics = zip(*(row for row in rows if row[0].isascii()), strict=True)
    pipeline = make_pipeline(TfidfVectorizer(ngram_range=(1, 2)), LogisticRegression()).fit(lines, topics)
    options = {TfidfVectorizer: {"locale": "C"}}
    exported = to_onnx(pipeline, initial_types=[("X", StringTensorType([None]))], options=options)
    (folder / "tfidf.onnx").write_bytes(exported.SerializeToString())
    (folder / "lines.txt").write_text("\n".join(lines))


def convert_minilm(folder: Path) -> None:
    """The forms of Transformers.js, and Optimum's four levels, as ONNX Runtime's tools make them."""

    def save(model: Any, form: str) -> None:
        model.save_model_to_file(str(folder / f"minilm-{form}.onnx"))

    def in_float16(model: onnx.ModelProto) -> OnnxModel:
        narrowed = OnnxModel(model)
        narrowed.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True)
        return narrowed

    logging.disable(logging.WARNING)
    file = str(shutil.copyfile(hf_hub_download(MINILM, "onnx/model.onnx"), folder / "minilm.onnx"))
    shutil.copyfile(hf_hub_download(MINILM, "onnx/model_quantized.onnx"), folder / "minilm-quantized.onnx")
    quantize_dynamic(file, folder / "minilm-int8.onnx", per_channel=True)
    save(in_float16(onnx.load(file)), "fp16")
    quantizers = {
        "q4": MatMulNBitsQuantizer(onnx.load(file), block_size=32, is_symmetric=True),
        "bnb4": MatMulBnb4Quantizer(onnx.load(file), MatMulBnb4Quantizer.NF4, block_size=64),
    }
    for form, quantizer in quantizers.items():
        quantizer.process()
        save(quantizer.model, form)
    save(in_float16(quantizers["q4"].model.model), "q4f16")
    for level in range(1, 5):
        fusions = FusionOptions("bert")
        fusions.enable_gelu_approximation = level >= 3
        optimized = optimize_model(
            file, optimization_options=fusions, opt_level=min(level, 2), only_onnxruntime=level == 1
        )
        save(in_float16(optimized.model) if level == 4 else optimized, f"O{level}")


def main(folder: Path) -> None:
    folder.mkdir(parents=True)
    draw(SENTENCES[:6], (900, 360), 24).save(folder / "page.png")
    draw(["k7m3qx"], (160, 56), 36).save(folder / "code.png")
    Image.fromarray(datasets.load_sample_image("china.jpg")).save(folder / "photograph.png")
    # The hub's copy of Kokoro may lack the voices, and any style vector does for a race.
    style = np.random.default_rng(0).normal(0, 0.1, (1, 1, 256)).astype(np.float32)
    np.savez(folder / "voices.npz", made_up=np.repeat(style, 510, axis=0))
    speak(folder)
    prepare_native(folder)
    train(folder)
    convert_minilm(folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
