"""Time a greedy step of transformers' continuous batching, in which every sequence gets a token."""

import argparse
import functools
import itertools
import statistics

import torch
from transformers import ContinuousBatchingConfig, GenerationConfig

from . import shape, turn
from .dtypes import DTYPES

PAGE, CHUNK, TIMED = 256, 2048, 12  # the tokens of a page and of a step of prefill, and the steps to time


def step_seconds(args: argparse.Namespace, sequences: int, **overrides: object) -> float:
    """The first sequences decode while the others are prefilled, so only the steps that all take part in are timed."""
    model = shape.draw(shape.config(args.model, **overrides), args.device, DTYPES[args.dtype]).eval()
    tokens = TIMED + 4 + sequences * args.context // (CHUNK - sequences)
    pages = sequences * ((args.context + tokens) // PAGE + 2)
    results = model.generate_batch(
        torch.randint(model.config.vocab_size, (sequences, args.context)).tolist(),
        GenerationConfig(max_new_tokens=tokens, do_sample=False, eos_token_id=-1),
        ContinuousBatchingConfig(block_size=PAGE, num_blocks=pages, max_batch_tokens=CHUNK, safety_margin=0.0), record_timestamps=True)
    times = [result.timestamps for result in results.values() if not result.error]
    if len(times) < sequences:
        raise RuntimeError(next((r.error for r in results.values() if r.error), f"only {len(times)} of {sequences} sequences ended"))
    start, end = max(each[0] for each in times), min(each[-1] for each in times)
    return statistics.median(b - a for a, b in itertools.pairwise(t for t in times[0] if start <= t <= end))


def warm_up(args: argparse.Namespace) -> None:
    step_seconds(args, 2, **shape.few_layers(args.model))


def measure(args: argparse.Namespace) -> None:
    turn.emit_decoding(args.batch, step_seconds(args, args.batch))


if __name__ == "__main__":
    parser = turn.parser(__doc__)
    parser.add_argument("--model", required=True, help="a folder with a config.json")
    parser.add_argument("--batch", type=int, default=64, help="the sequences")
    parser.add_argument("--context", type=int, default=980, help="the tokens of each prompt")
    parser.add_argument("--dtype", choices=DTYPES, default="bf16")
    arguments = parser.parse_args()
    torch.backends.cuda.enable_cudnn_sdp(False)  # it builds a kernel for each new number of keys
    turn.take(arguments.wait, functools.partial(measure, arguments), functools.partial(warm_up, arguments))
