"""Time a step of generation in llama.cpp on the CPU, with its llama-batched-bench, which must be on PATH."""

import argparse
import functools
import json
import subprocess

from . import turn

STEPS = 32


def measure(args: argparse.Namespace) -> None:
    flags = {"-m": args.model, "-t": args.threads, "-ngl": 0, "-npp": args.context, "-ntg": STEPS, "-npl": args.batch,
             "-c": args.batch * (args.context + STEPS), "--output-format": "jsonl"}
    argv = ["llama-batched-bench", *(str(word) for pair in flags.items() for word in pair)]
    lines = subprocess.run(argv, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()
    [result] = [json.loads(line) for line in lines if line.startswith("{")]
    turn.emit_decoding(args.batch, result["t_tg"] / STEPS)


if __name__ == "__main__":
    parser = turn.parser(__doc__)
    parser.add_argument("--model", required=True, help="a GGUF file")
    parser.add_argument("--batch", type=int, default=1, help="the sequences")
    parser.add_argument("--context", type=int, default=64, help="the tokens of each prompt")
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    turn.take(arguments.wait, functools.partial(measure, arguments))
