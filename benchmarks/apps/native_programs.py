"""Programs whose models run from C++, through libonnxruntime.so. Each takes its threads, since none can be imposed."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Work = Callable[[], Any]


def sherpa_vad(threads: int, folder: Path) -> Work:
    import sherpa_onnx

    config = sherpa_onnx.VadModelConfig(num_threads=threads)
    config.silero_vad.model = str(folder / "silero_vad.onnx")
    audio, window = np.load(folder / "speech.npy"), config.silero_vad.window_size
    detector = sherpa_onnx.VoiceActivityDetector(config)

    def segments() -> list[tuple[int, int]]:
        detector.reset()
        for start in range(0, len(audio), window):
            detector.accept_waveform(audio[start : start + window])
        detector.flush()
        found = []
        while not detector.empty():
            found.append((detector.front.start, len(detector.front.samples)))
            detector.pop()
        return found

    return segments


def sherpa_tts(threads: int, folder: Path) -> Work:
    import sherpa_onnx

    voice = sherpa_onnx.OfflineTtsVitsModelConfig(
        model=str(folder / "sherpa-voice.onnx"),
        tokens=str(folder / "sherpa-tokens.txt"),
        noise_scale=0,
        noise_scale_w=0,
    )
    model = sherpa_onnx.OfflineTtsModelConfig(vits=voice, num_threads=threads)
    speaker = sherpa_onnx.OfflineTts(sherpa_onnx.OfflineTtsConfig(model))
    speech = sherpa_onnx.GenerationConfig()
    speech.phoneme_codepoints = json.loads((folder / "phonemes.json").read_text())
    return lambda: np.array(speaker.generate("", speech).samples)


def genai(precision: str, threads: int, folder: Path) -> Work:
    import onnxruntime_genai as genai

    config = genai.Config(str(folder / f"smollm2-{precision}"))
    config.overlay(json.dumps({"model": {"decoder": {"session_options": {"intra_op_num_threads": threads}}}}))
    model, prompt = genai.Model(config), np.load(folder / "tokens.npy")[0, :128].astype(np.int32)
    settings = genai.GeneratorParams(model)
    settings.set_search_options(do_sample=False, max_length=len(prompt) + 32, min_length=len(prompt) + 32)

    def generate() -> Any:
        generator = genai.Generator(model, settings)
        generator.append_tokens(prompt)
        while not generator.is_done():
            generator.generate_next_token()
        return np.array(generator.get_sequence(0))

    return generate
