"""What rows of all sections share."""

from dataclasses import dataclass

from ..commands import Step
from ..compare import Comparison


@dataclass(frozen=True)
class Row:
    name: str
    section: str
    comparisons: list[Comparison]
    on_cpu: bool = False


STEPS, GRAPHS, RESNET, KERNELS, CHECKS = "steps", "graphs", "resnet", "kernels", "checks"
MODELS, INT8, SETTINGS, ENGINE, METHODS, STREAMING = "models", "int8", "settings", "engine", "methods", "streaming"

# The peers by the names that --without takes, and as readers see them.
PEERS = {
    "": "",
    "eager": "transformers + PEFT",
    "liger": "Liger-Kernel",
    "compile": "torch.compile",
    "recompute": "torch.compile + checkpointing",
    "graph": "torch.compile + CUDA graph",
    "bitsandbytes": "bitsandbytes",
    "unsloth": "Unsloth",
    "pytorch": "PyTorch",
    "bf16": "heddle in bf16",
    "cublas": "cuBLAS",
    "cudnn": "cuDNN",
    "copy": "a plain copy",
    "triton": "Triton",
    "peft": "PEFT in fp32",
    "fla": "FLA",
    "eager-fla": "transformers + PEFT + FLA",
    "fp8": "torch.compile + CUDA graph + fp8",
    "int8": "the faster of cuBLAS and Triton",
    "batching": "transformers' continuous batching",
    "llama.cpp": "llama.cpp in Q8\\_0",
    "trl": "TRL with generate",
    "trl-batching": "TRL with continuous batching",
    "release": "heddle's first release",
    "exact": "heddle with exact matmuls",
    "instruction": "a loop of its instruction alone",
    "attention": "LoRA on attention alone",
    "no-dropout": "heddle without dropout",
    "long": "long rows in bf16",
    "base": "heddle without adapters",
    "sft": "heddle's SFT step",
    "parts": "heddle's decoding plus its SFT step",
    "resident": "the resident model",
}

# Each warms up for about half a second or more, which a card takes to settle at its power limit.
LARGE, MEDIUM, SMALL = Step("llama3-8b", 6), Step("llama3-1b", 12), Step("smollm2-135m", 30)
ON_CPU = Step("smollm2-135m", 5, lengths="512", batch=1, on_cpu=True)

ATTENTION = "q_proj,k_proj,v_proj,o_proj"
GIB = 2**30
