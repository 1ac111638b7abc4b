"""Time a LoRA training step in transformers and PEFT, at rank 16.
With --full it trains all weights instead, which are kept in fp32.

Stacks:
  eager      as Trainer runs them; with --quant nf4, on bitsandbytes
  eager-fla  the same with FLA's kernels for gated DeltaNet
  liger      the same with Liger-Kernel's patches, for a Llama
  compile    the same with every block and the loss under torch.compile
  graph      compile, with cuDNN attention and the whole step replayed as one CUDA graph, for a Llama
  fp8        graph, with the blocks' frozen matmuls in fp8

The weights are random, but with --quant they are those of --model.
"""

import argparse
import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, BitsAndBytesConfig

from . import fp8, shape, training, turn, vendored_fla
from .dtypes import DTYPES
from .training import IGNORED, Batch, Loss, Trainer

CAPTURED = ("graph", "fp8")


def choose_kernels(stack: str, device: str) -> None:
    if stack in CAPTURED and device == "cuda":  # cuDNN's attention is the fastest that PyTorch has on Hopper
        torch.backends.cuda.enable_flash_sdp(False)
        torch.backends.cuda.enable_mem_efficient_sdp(False)
        torch.backends.cuda.enable_math_sdp(False)
    if stack == "eager-fla" and device == "cuda":
        vendored_fla.install()
    if stack == "liger":
        from liger_kernel.transformers import apply_liger_kernel_to_llama
        apply_liger_kernel_to_llama()


def load_base(args: argparse.Namespace, **overrides: object) -> Any:
    dtype = torch.float32 if args.full else DTYPES[args.dtype]
    config = shape.config(args.model, use_cache=False, **overrides)
    if args.quant == "none":
        return shape.draw(config, args.device, dtype)
    # prepare_model_for_kbit_training is left out, since its fp32 head and checkpointing are slower.
    nf4 = BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True, bnb_4bit_compute_dtype=dtype)
    return AutoModelForCausalLM.from_pretrained(
        args.model, config=config, dtype=dtype, attn_implementation="sdpa", device_map=args.device, quantization_config=nf4)


def compile_block(forward: Callable[..., Any]) -> Callable[..., Any]:
    """Gemma 4 gives each block a slice whose strides depend on the model's depth, so a copy spares compiling it again."""
    compiled = torch.compile(forward, dynamic=False)
    return lambda *inputs, **named: compiled(*(x.contiguous() if torch.is_tensor(x) else x for x in inputs), **named)


def without_mask(decoder: Any, ids: torch.Tensor) -> torch.Tensor:
    """A Llama's forward pass. Its own builds a full mask during capture, which recompiles."""
    hidden = decoder.embed_tokens(ids)
    angles = decoder.rotary_emb(hidden, torch.arange(hidden.shape[1], device=hidden.device)[None])
    for block in decoder.layers:
        hidden = block(hidden, position_embeddings=angles)
    return hidden


def compiled(base: Any, capturable: bool) -> Loss:
    torch._dynamo.config.recompile_limit = 32  # one for each kind of block
    for block in base.model.layers:
        block.forward = compile_block(block.forward)
    norm, base.model.norm = base.model.norm, torch.nn.Identity()  # it is compiled with the head
    base.final_norm = norm  # and stays among the parameters
    cap = getattr(base.config, "final_logit_softcapping", None)

    @torch.compile
    def head(hidden: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        logits = base.lm_head(norm(hidden)).float().flatten(0, 1)
        return F.cross_entropy(cap * torch.tanh(logits / cap) if cap else logits, labels.flatten())

    def loss(batch: Batch) -> torch.Tensor:
        ids = batch["input_ids"]
        hidden = without_mask(base.model, ids) if capturable else base.model(input_ids=ids).last_hidden_state
        return head(hidden, F.pad(batch["labels"][:, 1:], (0, 1), value=IGNORED))

    return loss


def build(args: argparse.Namespace, **overrides: object) -> Trainer:
    base = load_base(args, **overrides)
    model = base if args.full else get_peft_model(base, LoraConfig(**training.lora(base, args.modules, args.dropout)))
    model.train()
    if args.checkpointing:
        model.gradient_checkpointing_enable(gradient_checkpointing_kwargs={"use_reentrant": False})
    if args.stack == "fp8":
        fp8.convert(model)
    loss = compiled(base, args.stack in CAPTURED) if args.stack in ("compile", *CAPTURED) else lambda batch: model(**batch).loss
    return Trainer(args, model, loss, capturable=args.stack in CAPTURED and args.device == "cuda")


def warm_up(args: argparse.Namespace) -> None:
    """Compiles a few blocks. A head that is not compiled is made small, since the peers share the card's memory."""
    if args.stack == "eager":
        return
    rows, overrides = training.read_rows(args.rows, args.batch), shape.few_layers(args.model)
    if args.stack == "eager-fla":
        overrides["vocab_size"] = 1 + int(torch.cat(rows).max())
    build(args, **overrides).step(rows)


def measure(args: argparse.Namespace) -> None:
    trainer = build(args)
    if args.stack in CAPTURED and args.device == "cuda":
        training.measure(args, lambda: trainer.captured(training.read_rows(args.rows, args.batch)))
    else:
        training.measure(args, lambda: trainer.step)


if __name__ == "__main__":
    parser = training.parser(__doc__)
    parser.add_argument("--stack", choices=["eager", "eager-fla", "liger", "compile", *CAPTURED], default="eager")
    parser.add_argument("--checkpointing", action="store_true", help="recompute every block")
    parser.add_argument("--full", action="store_true", help="train all weights")
    arguments = parser.parse_args()
    choose_kernels(arguments.stack, arguments.device)
    turn.take(arguments.wait, functools.partial(measure, arguments), functools.partial(warm_up, arguments))
