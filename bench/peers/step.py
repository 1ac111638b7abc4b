"""Time a LoRA training step of a Llama in transformers and PEFT, rank 16 on all seven projections.
With --full it trains all weights instead, which are kept in fp32.

Stacks:
  eager    as Trainer runs them; with --quant nf4, on bitsandbytes
  liger    the same with Liger-Kernel's patches
  compile  the same with every block and the loss under torch.compile
  graph    compile, with cuDNN attention and the whole step replayed as one CUDA graph

The weights are random, but with --quant they are those of --model.
"""

import argparse
import functools
from typing import Any

import torch
import torch.nn.functional as F
from peft import LoraConfig, get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM, BitsAndBytesConfig

from . import training, turn
from .training import IGNORED, RANK, TARGETS, Batch, Loss, Trainer


def choose_kernels(stack: str) -> None:
    if stack == "graph":  # cuDNN's attention is the fastest that PyTorch has on Hopper
        torch.backends.cuda.enable_flash_sdp(False)
        torch.backends.cuda.enable_mem_efficient_sdp(False)
        torch.backends.cuda.enable_math_sdp(False)
    if stack == "liger":
        from liger_kernel.transformers import apply_liger_kernel_to_llama
        apply_liger_kernel_to_llama()


def load_base(args: argparse.Namespace, **overrides: int) -> Any:
    dtype = torch.float32 if args.full else turn.DTYPES[args.dtype]
    config = AutoConfig.from_pretrained(args.model, use_cache=False, **overrides)
    if args.quant == "none":
        with torch.device(args.device):
            return AutoModelForCausalLM.from_config(config, dtype=dtype, attn_implementation="sdpa")
    # prepare_model_for_kbit_training is left out, since its fp32 head and checkpointing are slower.
    nf4 = BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True, bnb_4bit_compute_dtype=dtype)
    return AutoModelForCausalLM.from_pretrained(
        args.model, config=config, dtype=dtype, attn_implementation="sdpa", device_map=args.device, quantization_config=nf4)


def compiled(base: Any) -> Loss:
    for block in base.model.layers:
        block.forward = torch.compile(block.forward)

    @torch.compile
    def head(hidden: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return F.cross_entropy(base.lm_head(base.model.norm(hidden)).float().flatten(0, 1), labels.flatten())

    def loss(batch: Batch) -> torch.Tensor:  # the model's own forward builds a full mask during capture, which recompiles
        hidden = base.model.embed_tokens(batch["input_ids"])
        if base.is_gradient_checkpointing:
            hidden.requires_grad_()
        angles = base.model.rotary_emb(hidden, torch.arange(hidden.shape[1], device=hidden.device)[None])
        for block in base.model.layers:
            hidden = block(hidden, position_embeddings=angles)
        return head(hidden, F.pad(batch["labels"][:, 1:], (0, 1), value=IGNORED))

    return loss


def build(args: argparse.Namespace, **overrides: int) -> Trainer:
    base = load_base(args, **overrides)
    model = base if args.full else get_peft_model(base, LoraConfig(r=RANK, lora_alpha=RANK, target_modules=TARGETS))
    model.train()
    if args.checkpointing:
        model.gradient_checkpointing_enable(gradient_checkpointing_kwargs={"use_reentrant": False})
    loss = compiled(base) if args.stack in ("compile", "graph") else lambda batch: model(**batch).loss
    return Trainer(args, model, loss, capturable=args.stack == "graph")


def warm_up(args: argparse.Namespace) -> None:
    """Compiles two blocks, which is enough: only the first differs from the others, as its input needs no gradient."""
    if args.stack != "eager":
        build(args, num_hidden_layers=2).step(training.read_rows(args.rows, args.batch))


def measure(args: argparse.Namespace) -> None:
    trainer = build(args)
    if args.stack == "graph":
        training.measure(args, lambda: trainer.captured(training.read_rows(args.rows, args.batch)))
    else:
        training.measure(args, lambda: trainer.step)


if __name__ == "__main__":
    parser = training.parser(__doc__)
    parser.add_argument("--stack", choices=["eager", "liger", "compile", "graph"], default="eager")
    parser.add_argument("--checkpointing", action="store_true", help="recompute every block")
    parser.add_argument("--full", action="store_true", help="train all weights")
    arguments = parser.parse_args()
    choose_kernels(arguments.stack)
    turn.take(arguments.wait, functools.partial(measure, arguments), functools.partial(warm_up, arguments))
