"""The built-in shapes of models, and tiny versions of them for trials."""

import json
from pathlib import Path

from .jobs import ROOT

FOLDER = ROOT / "models" / "shapes"
TOKENIZER = ROOT / "models" / "tiny"  # which heddle gives every random model

# Each replaces the key of its name, in the shapes that have it.
TINY = {
    "vocab_size": 2048, "hidden_size": 128, "intermediate_size": 128, "num_hidden_layers": 4,
    "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 32, "global_head_dim": 64, "sliding_window": 16,
    "linear_num_key_heads": 2, "linear_num_value_heads": 4, "linear_key_head_dim": 16, "linear_value_head_dim": 16,
    "num_experts": 4, "num_local_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64, "shared_expert_intermediate_size": 64,
    "vocab_size_per_layer_input": 2048, "hidden_size_per_layer_input": 16,
}


def tiny_folder(work: Path) -> Path:
    return work / "shapes"


def write_tiny(work: Path) -> None:
    for path in FOLDER.glob("*/config.json"):
        config = {key: TINY.get(key, value) for key, value in json.loads(path.read_text(encoding="utf-8")).items()}
        if "num_kv_shared_layers" in config:  # Gemma 4 needs a layer of each kind with keys of its own, and one without
            config |= {"num_hidden_layers": 12, "num_kv_shared_layers": 6}
        folder = tiny_folder(work) / path.parent.name
        folder.mkdir(parents=True)
        (folder / path.name).write_text(json.dumps(config), encoding="utf-8")
