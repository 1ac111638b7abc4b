"""Time one step of TRL's GRPOTrainer with a LoRA adapter and no recomputation, after a short one on a few layers."""

import argparse
import functools
import re
import time
from typing import Any

import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import AutoTokenizer, TrainerCallback
from trl import GRPOConfig, GRPOTrainer

from ..shapes import TOKENIZER
from . import shape, training, turn
from .dtypes import DTYPES


class Stopwatch(TrainerCallback):
    began = seconds = 0.0

    def on_step_begin(self, *_: object, **__: object) -> None:
        self.began = time.perf_counter()

    def on_step_end(self, *_: object, **__: object) -> None:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        self.seconds = time.perf_counter() - self.began


def prompts(tokenizer: Any, count: int, length: int) -> Dataset:
    """TRL takes text, so these are random words of one token each."""
    words = [f" {token[1:]}" for token in tokenizer.get_vocab() if re.fullmatch("Ġ[a-z]+", token)]
    words = [word for word in words if len(tokenizer.tokenize(word)) == 1]
    return Dataset.from_dict({"prompt": ["".join(words[i] for i in row) for row in torch.randint(len(words), (count, length))]})


def take_step(args: argparse.Namespace, batch: int, tokens: int, **overrides: object) -> tuple[float, float]:
    """Returns the step's seconds, and the mean length of its samples."""
    def reward(completions: list[str], **_: object) -> list[float | None]:
        return [float(bool(re.search(args.reward, text))) for text in completions]

    model = shape.draw(shape.config(args.model, **overrides), args.device, DTYPES[args.dtype])
    tokenizer, watch = AutoTokenizer.from_pretrained(TOKENIZER), Stopwatch()
    tokenizer.pad_token = tokenizer.eos_token
    page = 256
    cache = dict(block_size=page, num_blocks=batch * args.generations * ((args.context + tokens) // page + 2), max_batch_tokens=2048)
    settings = GRPOConfig(
        "out", max_steps=1, per_device_train_batch_size=args.generations, gradient_accumulation_steps=batch,
        num_generations=args.generations, max_completion_length=tokens, gradient_checkpointing=False,
        use_transformers_continuous_batching=args.batching, transformers_continuous_batching_config=cache,
        bf16=args.dtype == "bf16", use_cpu=args.device == "cpu", logging_steps=1, save_strategy="no", report_to=[], disable_tqdm=True)
    trainer = GRPOTrainer(model, reward, settings, prompts(tokenizer, batch, args.context), processing_class=tokenizer,
                          callbacks=[watch], peft_config=LoraConfig(task_type="CAUSAL_LM", **training.lora(model)))
    trainer.train()
    return watch.seconds, trainer.state.log_history[0]["completions/mean_length"]


def warm_up(args: argparse.Namespace) -> None:
    take_step(args, 1, 4, **shape.few_layers(args.model))


def measure(args: argparse.Namespace) -> None:
    seconds, length = take_step(args, args.batch, args.max_tokens)
    turn.emit("bench", name="grpo step", ms=seconds * 1e3, sample_tokens=length)


if __name__ == "__main__":
    parser = turn.parser(__doc__)
    parser.add_argument("--model", required=True, help="a folder with a config.json")
    parser.add_argument("--batch", type=int, default=8, help="the prompts")
    parser.add_argument("--generations", type=int, default=8, help="the samples of each")
    parser.add_argument("--context", type=int, default=128, help="the tokens of a prompt")
    parser.add_argument("--max-tokens", type=int, default=512, help="the tokens of a sample")
    parser.add_argument("--reward", required=True, help="a regular expression")
    parser.add_argument("--batching", action="store_true", help="sample by continuous batching, and not by generate")
    parser.add_argument("--dtype", choices=["bf16", "fp32"], default="bf16")
    arguments = parser.parse_args()
    torch.backends.cuda.enable_cudnn_sdp(False)  # it builds a kernel for each new number of keys
    turn.take(arguments.wait, functools.partial(measure, arguments), functools.partial(warm_up, arguments))
