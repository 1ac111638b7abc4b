"""A training step in PyTorch, and its timing by the rules of `heddle bench step`."""

import argparse
import itertools
import json
import math
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from . import turn

RANK, IGNORED = 16, -100

Rows = list[torch.Tensor]
Batch = dict[str, torch.Tensor]
Loss = Callable[[Batch], torch.Tensor]  # the mean over a batch's targets
Step = Callable[[Rows], torch.Tensor]


def parser(doc: str | None) -> argparse.ArgumentParser:
    p = turn.parser(doc)
    p.add_argument("--model", required=True, help="a folder")
    p.add_argument("--rows", required=True, help="a file of what heddle data --json prints")
    p.add_argument("--batch", type=int, default=2, help="the rows of a step")
    p.add_argument("--steps", type=int, default=8, help="the steps to time, after as many to warm up")
    p.add_argument("--dtype", choices=["bf16", "fp32"], default="bf16")
    p.add_argument("--quant", choices=["none", "nf4"], default="none")
    p.add_argument("--dropout", type=float, default=0.0)
    p.add_argument("--modules", default="", help="the layers to adapt, such as q_proj,v_proj; by default all of a block's linear layers")
    return p


def lora(model: Any, modules: str = "", dropout: float = 0.0) -> dict[str, Any]:
    """Returns the settings of heddle's default adapter, under PEFT's names."""
    linear = {name.rpartition(".")[2] for name, module in model.model.layers.named_modules() if isinstance(module, torch.nn.Linear)}
    return dict(r=RANK, lora_alpha=RANK, lora_dropout=dropout, target_modules=modules.split(",") if modules else sorted(linear))


def read_rows(path: str, count: int) -> Rows:
    with open(path, encoding="utf-8") as lines:
        return [torch.tensor(json.loads(line)["ids"]) for line in itertools.islice(lines, count)]


def padded(rows: Rows) -> Batch:
    """Padding is on the right, where causal attention needs no mask and keeps its fast kernel."""
    return dict(input_ids=pad_sequence(rows, batch_first=True), labels=pad_sequence(rows, True, IGNORED))


class Trainer:
    """Steps as transformers' Trainer takes them: fp32 parameters under autocast, micro-batches of two rows, clipping, AdamW."""

    def __init__(self, args: argparse.Namespace, model: Any, loss: Loss, capturable: bool = False) -> None:
        self.device, self.loss = args.device, loss
        self.autocast = torch.autocast(args.device, torch.bfloat16, enabled=args.dtype == "bf16", cache_enabled=False)
        self.params = [p for p in model.parameters() if p.requires_grad]
        self.optimizer = torch.optim.AdamW(self.params, lr=1e-5, fused=True, capturable=capturable)
        for name, p in model.named_parameters():
            if "lora_B" in name:
                torch.nn.init.normal_(p, std=0.01)  # zeros would draw less power than real work

    def step(self, rows: Rows, collate: Callable[[Rows], Batch] = padded) -> torch.Tensor:
        targets, total = sum(len(row) - 1 for row in rows), torch.zeros((), device=self.device)
        for start in range(0, len(rows), 2):
            pair = rows[start:start + 2]
            total += self.accumulate(self.send(collate(pair)), sum(len(row) - 1 for row in pair) / targets)
        self.update()
        return total

    def send(self, batch: Batch) -> Batch:
        return {name: value.to(self.device, non_blocking=True) for name, value in batch.items()}

    def accumulate(self, batch: Batch, weight: float = 1) -> torch.Tensor:
        with self.autocast:
            loss = self.loss(batch) * weight
        loss.backward()
        return loss.detach()

    def update(self) -> None:
        torch.nn.utils.clip_grad_norm_(self.params, 1.0)
        self.optimizer.step()
        self.optimizer.zero_grad()

    def captured(self, example: Rows) -> Step:
        """The step as one CUDA graph, for rows of the example's lengths."""
        batch = self.send(padded(example))
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(3):
                self.accumulate(batch)
                self.update()
        torch.cuda.current_stream().wait_stream(side)
        torch.cuda.empty_cache()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            loss = self.accumulate(batch)
            self.update()

        def replay(rows: Rows) -> torch.Tensor:
            for name, value in padded(rows).items():
                batch[name].copy_(value, non_blocking=True)
            graph.replay()
            return loss

        return replay


def measure(args: argparse.Namespace, make_step: Callable[[], Step]) -> None:
    """Trains on the rows twice. Reports the second round's median time per token, times the tokens of an average step."""
    rows, on_gpu = read_rows(args.rows, args.batch * args.steps), args.device == "cuda"
    if on_gpu:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    step, per_token = make_step(), []
    for start in 2 * list(range(0, len(rows), args.batch)):
        some = rows[start:start + args.batch]
        began = time.perf_counter()
        loss = step(some).item()
        per_token.append((time.perf_counter() - began) / sum(map(len, some)))
        if not math.isfinite(loss):
            raise ArithmeticError(f"the loss is {loss}")
    tokens = sum(map(len, rows)) // args.steps
    turn.emit("bench", name=f"step of {tokens} tokens", ms=statistics.median_high(per_token[args.steps:]) * tokens * 1e3,
              loss=loss, peak_bytes=torch.cuda.max_memory_allocated() if on_gpu else 0)
    if on_gpu:  # counted as heddle counts
        turn.emit("bench", name="allocator", peak_bytes=torch.cuda.max_memory_reserved())
