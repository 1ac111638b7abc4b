"""Models of transformers with random weights, which are drawn on the device."""

import json
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM


def config(folder: str, **overrides: object) -> Any:
    """Leaves a checkpoint's packed format out, since transformers trains such a model in 16 bits."""
    keys = json.loads(Path(folder, "config.json").read_text(encoding="utf-8"))
    keys.pop("quantization_config", None)
    return AutoConfig.for_model(**keys | overrides)


def few_layers(folder: str) -> dict[str, object]:
    """Returns the overrides for the shortest model that compiles every kind of block that the whole one has.

    The first block is a kind of its own, since its input needs no gradient.
    """
    whole = config(folder)
    kinds = list(dict.fromkeys(getattr(whole, "layer_types", None) or []))
    if not kinds:
        return {"num_hidden_layers": 2}
    if getattr(whole, "num_kv_shared_layers", 0):  # a block keeps its keys to itself, shares them, or reads another's
        return {"num_hidden_layers": 1 + 3 * len(kinds), "layer_types": kinds[:1] + 3 * kinds, "num_kv_shared_layers": len(kinds)}
    return {"num_hidden_layers": 1 + len(kinds), "layer_types": kinds[:1] + kinds}


def draw(config: Any, device: str, dtype: torch.dtype) -> Any:
    """Experts take grouped_mm, which is the default. SDPA has no sinks, and FlexAttention has them only on a card."""
    attention = "sdpa" if config.model_type != "gpt_oss" else "flex_attention" if device == "cuda" else "eager"
    with torch.device(device):
        return AutoModelForCausalLM.from_config(config, dtype=dtype, attn_implementation=attention)
