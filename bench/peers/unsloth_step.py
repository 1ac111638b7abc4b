"""Time a LoRA training step in Unsloth at its fastest: no gradient checkpointing, and no padding."""

import argparse
import functools
import os
import tempfile

import torch
from safetensors.torch import save_file
from unsloth import FastLanguageModel

from ..shapes import TOKENIZER
from . import shape, training, turn
from .dtypes import DTYPES
from .training import IGNORED, Batch, Rows, Step, Trainer


def padding_free(rows: Rows) -> Batch:
    """Packs rows of different lengths into one sequence, as Unsloth's SFTTrainer does."""
    lengths = [len(row) for row in rows]
    if len(set(lengths)) == 1:
        return training.padded(rows)
    ids, positions = torch.cat(rows)[None], torch.cat([torch.arange(n) for n in lengths])[None]
    return dict(input_ids=ids, position_ids=positions, labels=ids.masked_fill(positions == 0, IGNORED),
                packed_seq_lengths=torch.tensor(lengths, dtype=torch.int32))


def with_pad_token(model: str) -> str:
    """Returns a folder with the model's tokenizer. Unsloth refuses one that has no token to pad with."""
    from transformers import AutoTokenizer  # which must come after Unsloth
    tokenizer, folder = AutoTokenizer.from_pretrained(model), tempfile.mkdtemp(dir=".")
    tokenizer.pad_token = tokenizer.convert_ids_to_tokens(0)
    tokenizer.save_pretrained(folder)
    return folder


def without_weights(model: str, **overrides: object) -> str:
    """Returns a checkpoint that lacks its weights, so that transformers draws them on the device."""
    folder = tempfile.mkdtemp(dir=".")
    shape.config(model, **overrides).save_pretrained(folder)
    save_file({}, f"{folder}/model.safetensors", {"format": "pt"})
    return folder


def build(args: argparse.Namespace, folder: str) -> Step:
    longest = max(map(len, training.read_rows(args.rows, args.batch * args.steps)))
    model, _ = FastLanguageModel.from_pretrained(
        folder, max_seq_length=2 * longest, dtype=DTYPES[args.dtype], load_in_4bit=args.quant == "nf4",
        use_gradient_checkpointing=False, tokenizer_name=with_pad_token(str(TOKENIZER)), fix_tokenizer=False, local_files_only=True)
    model = FastLanguageModel.get_peft_model(model, **training.lora(model, args.modules, args.dropout), use_gradient_checkpointing=False)
    FastLanguageModel.for_training(model, use_gradient_checkpointing=False)
    trainer = Trainer(args, model, lambda batch: model(**batch, use_cache=False).loss)
    return functools.partial(trainer.step, collate=padding_free)


def warm_up(args: argparse.Namespace) -> None:
    if args.quant == "none":  # a checkpoint to quantise is still being written
        build(args, without_weights(args.model, **shape.few_layers(args.model)))(training.read_rows(args.rows, args.batch))


def measure(args: argparse.Namespace) -> None:
    step = build(args, without_weights(args.model) if args.quant == "none" else args.model)
    training.measure(args, lambda: step)


if __name__ == "__main__":
    os.environ["UNSLOTH_WARN_UNINITIALIZED"] = "0"
    arguments = training.parser(__doc__).parse_args()
    turn.take(arguments.wait, functools.partial(measure, arguments), functools.partial(warm_up, arguments))
