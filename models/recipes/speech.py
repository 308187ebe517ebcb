"""Speech recognizers."""

from pathlib import Path

import transformers

from models.manifest import Model
from models.recipes.pretrained import export_by_name, load
from models.recipes.torch_export import BATCH


def whisper(model: Model, file: Path) -> None:
    tokens = {0: "batch", 1: "length"}
    export_by_name(
        load(transformers.WhisperForConditionalGeneration, model, use_cache=False),
        model,
        file,
        {"input_features": BATCH, "decoder_input_ids": tokens},
        {"logits": tokens, "encoder_last_hidden_state": BATCH},
    )


def wav2vec2(model: Model, file: Path) -> None:
    export_by_name(
        load(transformers.Wav2Vec2ForCTC, model, unused=["wav2vec2.masked_spec_embed"]),
        model,
        file,
        {"input_values": {0: "batch", 1: "samples"}},
        {"logits": {0: "batch", 1: "frames"}},
    )
