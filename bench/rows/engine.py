"""Steps of generation, in which each sequence gets a token."""

from dataclasses import replace

from ..commands import Commands, Decoding
from ..compare import FLOOR, SPEED, TIME, Comparison
from .row import ENGINE, Row

MANY, NAMES = Decoding("llama3-8b", 64, 980), "decode.*"


def rows(c: Commands) -> list[Row]:
    nf4, adapted = c.decode(replace(MANY, quant="nf4")), c.decode(replace(MANY, adapters=16))
    return [
        Row("decode-64", ENGINE, _beside_batching(c, "Llama-3-8B, 64 sequences", MANY, 0.7)),
        # Continuous batching in transformers is too slow to prefill so many, and has no cache for recurrent layers.
        Row("decode-256", ENGINE, [_floor(c, "Llama-3-8B, 256 sequences", replace(MANY, sequences=256), 0.7)]),
        Row("decode-qwen3.5", ENGINE, [_floor(c, "Qwen3.5-9B, 64 sequences", replace(MANY, model="qwen3.5-9b"), 0.55)]),
        Row("decode-moe", ENGINE, _beside_batching(c, "Qwen3-30B-A3B, 64 sequences", replace(MANY, model="qwen3-30b-a3b"), 0.55)),
        Row("decode-nf4", ENGINE, [Comparison("Llama-3-8B in NF4, 64 sequences", SPEED, nf4, "bf16", c.decode(MANY), 0.9, NAMES)]),
        Row("decode-adapters", ENGINE, [
            Comparison("Llama-3-8B, 16 adapters among 64 sequences", TIME, adapted, "base", c.decode(MANY), 1.25, NAMES),
        ]),
        Row("decode-one", ENGINE, [
            _floor(c, "Llama-3-8B, one sequence", Decoding("llama3-8b"), None),
            _floor(c, "Llama-3-8B in NF4, one sequence", Decoding("llama3-8b", quant="nf4"), 0.5),
            _floor(c, "Qwen3-0.6B, one sequence", Decoding("qwen3-0.6b"), 0.4),
        ]),
        Row("decode-cpu", ENGINE, _on_cpu(c, "one sequence", 1) + _on_cpu(c, "16 sequences", 16), on_cpu=True),
    ]


def _floor(c: Commands, title: str, decoding: Decoding, goal: float | None) -> Comparison:
    return Comparison(title, FLOOR, c.decode(decoding), goal=goal, names=NAMES)


def _beside_batching(c: Commands, title: str, decoding: Decoding, goal: float) -> list[Comparison]:
    return [_floor(c, title, decoding, goal), Comparison(title, SPEED, c.decode(decoding), "batching", c.peer_decode(decoding), names=NAMES)]


def _on_cpu(c: Commands, title: str, sequences: int) -> list[Comparison]:
    decoding = Decoding("smollm2-135m", sequences, on_cpu=True)
    bases = {"from the same Q8_0 file": replace(decoding, gguf=True), "quantised to int8 on load": replace(decoding, quant="int8")}
    return [Comparison(f"SmolLM2-135M on the CPU {name}, {title}", SPEED, c.decode(ours), "llama.cpp", c.llama_cpp(decoding), 0.8, NAMES)
            for name, ours in bases.items()]
