"""Record what transformers and PEFT compute for the models of cases.json, in recorded.json.

    python record.py [CASE...]

With names, it records only those cases again, and any that have no record yet.

This script and the Go tests both derive each weight from its name. The only ones stored are
in mamba/pytorch_model.bin and adapter_model.bin, which are there for their format.
"""

import json
import pathlib
import sys
import tempfile
import zlib

import numpy as np
import peft
import torch
import transformers

SIZES = dict(vocab_size=97, hidden_size=64, intermediate_size=96, num_hidden_layers=2, num_attention_heads=4,
             num_key_value_heads=2, max_position_embeddings=128, bos_token_id=None, eos_token_id=None, pad_token_id=None)
ROWS = [[(7 * i * i + 3 * i + n) % 97 for i in range(n)] for n in (9, 23)]
NEW_TOKENS = 8
ORIGINAL_MAMBA = dict(model_type="mamba", vocab_size=104, hidden_size=8, intermediate_size=16, state_size=4)


def weight(name, shape):
    """Values from -1/4 to 1/4 that bf16 holds exactly, and about 1 in a norm."""
    x = (np.arange(np.prod(shape), dtype=np.uint32) + np.uint32(zlib.crc32(name.encode()))) * np.uint32(0x9E3779B1)
    x = (x ^ x >> 15) * np.uint32(0x85EBCA6B)
    values = ((x >> 26).astype(np.float32) - 32) / 128 + name.endswith("norm.weight")
    return torch.from_numpy(values).reshape(shape)


def build(case):
    with tempfile.TemporaryDirectory() as folder:
        pathlib.Path(folder, "config.json").write_text(json.dumps(SIZES | case["config"]))
        config = transformers.AutoConfig.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32, attn_implementation="eager")
    for name, p in model.named_parameters():
        p.data.copy_(weight(name, p.shape))
    for name, buffer in model.named_buffers():
        if name in model.state_dict() and buffer.is_floating_point():
            buffer.copy_(weight(name, buffer.shape))
    if "adapter" in case:
        model = peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", **case["adapter"]))
        saved = peft.get_peft_model_state_dict(model, save_embedding_layers=False)
        peft.set_peft_model_state_dict(model, {name: weight(name, p.shape) / 2 for name, p in saved.items()})
    return model.eval()


def record(case):
    model = build(case)
    losses = [model(input_ids=torch.tensor([row]), labels=torch.tensor([row])).loss * (len(row) - 1) for row in ROWS]
    sum(losses).backward()
    text = build(case).generate(input_ids=torch.tensor(ROWS[:1]), do_sample=False, max_new_tokens=NEW_TOKENS, repetition_penalty=1.3)
    return dict(losses=[round(x.item(), 5) for x in losses], grad_norm=round(grad_norm(model), 5), ids=text[0, len(ROWS[0]):].tolist(),
                **router_loss(case))


def router_loss(case):
    if not case.get("routers"):
        return {}
    model = build(case)
    ids = torch.nn.utils.rnn.pad_sequence([torch.tensor(row) for row in ROWS], batch_first=True, padding_value=-1)
    loss = model(input_ids=ids.clamp(min=0), attention_mask=(ids >= 0).long(), output_router_logits=True).aux_loss
    loss.backward()
    return dict(router_loss=[round(loss.item(), 6), round(grad_norm(model), 7)])


def grad_norm(model):
    return torch.cat([p.grad.flatten() for p in model.parameters() if p.grad is not None]).double().norm().item()


def save_original_mamba(path):
    """A state dict as Mamba's authors save it: their name for the embedding, and the tied head too."""
    model = build({"config": ORIGINAL_MAMBA}).bfloat16()
    state = {name.replace("embeddings", "embedding"): w for name, w in model.state_dict().items()}
    path.parent.mkdir(exist_ok=True)
    torch.save(state, path)


def save_pickled_adapter(path):
    model = build({"config": {"model_type": "llama"}, "adapter": {"r": 1, "target_modules": ["layers.0.self_attn.v_proj"]}})
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder, safe_serialization=False, save_embedding_layers=False)
        path.write_bytes(pathlib.Path(folder, path.name).read_bytes())


def main():
    here = pathlib.Path(__file__).parent
    cases = json.loads((here / "cases.json").read_text())
    names = sys.argv[1:]
    kept = {name: r for name, r in json.loads((here / "recorded.json").read_text()).items() if names and name not in names}
    lines = [f"  {json.dumps(name)}: {json.dumps(kept.get(name) or record(case))}" for name, case in cases.items()]
    (here / "recorded.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    if not names:
        save_original_mamba(here / "mamba" / "pytorch_model.bin")
        save_pickled_adapter(here / "adapter_model.bin")
    print("recorded with transformers", transformers.__version__, "and PEFT", peft.__version__)


if __name__ == "__main__":
    main()
