"""Transformers for text."""

from pathlib import Path

import torch
import transformers

from models.manifest import Model
from models.recipes.pretrained import export_by_name, load
from models.recipes.torch_export import BATCH, export

TOKENS = {0: "batch", 1: "length"}


def bert(model: Model, file: Path) -> None:
    export_by_name(
        load(transformers.BertModel, model),
        model,
        file,
        {"input_ids": TOKENS, "attention_mask": TOKENS, "token_type_ids": TOKENS},
        {"last_hidden_state": TOKENS, "pooler_output": BATCH},
    )


def t5(model: Model, file: Path) -> None:
    target = {0: "batch", 1: "target_length"}
    export_by_name(
        load(transformers.T5ForConditionalGeneration, model, use_cache=False),
        model,
        file,
        {"input_ids": TOKENS, "attention_mask": TOKENS, "decoder_input_ids": target},
        {"logits": target, "encoder_last_hidden_state": TOKENS},
    )


class _CachedDecoder(torch.nn.Module):
    """Takes and returns the KV cache as a key and a value tensor for each layer."""

    def __init__(self, network: torch.nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, ids: torch.Tensor, mask: torch.Tensor, *past: torch.Tensor) -> tuple[torch.Tensor, ...]:
        cache = transformers.DynamicCache()
        for index, (key, value) in enumerate(zip(past[::2], past[1::2], strict=True)):
            # Filled directly: update() would leave a concatenation with an empty tensor in the graph.
            cache.update(key[:, :, :0], value[:, :, :0], index)
            cache.layers[index].keys, cache.layers[index].values = key, value
        logits = self.network(input_ids=ids, attention_mask=mask, cache=cache, use_cache=True).logits
        return logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))


def gpt2_with_cache(model: Model, file: Path) -> None:
    network = load(transformers.GPT2LMHeadModel, model)
    entries = [f"{layer}.{part}" for layer in range(network.config.n_layer) for part in ("key", "value")]
    past = {f"past_key_values.{entry}": {0: "batch", 2: "past_length"} for entry in entries}
    present = {f"present.{entry}": {0: "batch", 2: "total_length"} for entry in entries}
    export(
        _CachedDecoder(network),
        model,
        file,
        {"input_ids": TOKENS, "attention_mask": {0: "batch", 1: "total_length"}, **past},
        {"logits": TOKENS, **present},
    )
