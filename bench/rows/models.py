"""Steps of recurrent models, Gemma 4 and mixtures of experts. The limits in milliseconds are for an H200."""

from dataclasses import replace

from ..commands import Commands, Step
from ..compare import DURATION, SPEED, TIME, Comparison
from ..graphs import GraphComparison
from .row import ATTENTION, MODELS, Row

QWEN_MOE, GPT_OSS = Step("qwen3-30b-a3b", 4, modules=ATTENTION), Step("gpt-oss-20b", 4, modules=ATTENTION)


def rows(c: Commands) -> list[Row]:
    return [
        Row("qwen3.5-9b", MODELS, _steps(c, "Qwen3.5-9B", Step("qwen3.5-9b", 4), 270, "eager-fla")),
        Row("qwen3.5-0.8b", MODELS, _steps(c, "Qwen3.5-0.8B", Step("qwen3.5-0.8b", 8), 50, "eager-fla")),
        Row("gemma4", MODELS, _steps(c, "Gemma-4-E4B", Step("gemma4-e4b", 4), 195, "compile")),
        Row("qwen3-moe", MODELS, _steps(c, "Qwen3-30B-A3B, LoRA on attention", QWEN_MOE, 190, "compile")),
        Row("gpt-oss", MODELS, _steps(c, "gpt-oss-20b, LoRA on attention", GPT_OSS, 165, "compile")),
        Row("qwen3-moe-experts", MODELS, _experts(c, "Qwen3-30B-A3B", QWEN_MOE)),
        Row("gpt-oss-experts", MODELS, _experts(c, "gpt-oss-20b", GPT_OSS)),
        Row("deltanet", MODELS, _delta_net(c)),
    ]


def _steps(c: Commands, title: str, step: Step, limit: float, stack: str) -> list[Comparison]:
    ours = c.step(step)
    return [
        Comparison(title, DURATION, ours, goal=limit),
        *(Comparison(title, SPEED, ours, peer, c.peer_step(step, peer)) for peer in (stack, "unsloth")),
    ]


def _experts(c: Commands, title: str, step: Step) -> list[Comparison]:
    return [Comparison(f"{title}, LoRA on the experts too", TIME, c.step(replace(step, modules="")), "attention", c.step(step), 1.3)]


def _delta_net(c: Commands) -> list[Comparison]:
    ours = replace(c.graphs(["deltanet"]), key="heddle deltanet")
    theirs = replace(c.peer_graph("deltanet", ours), after=())  # this row gives no time to compile
    return [GraphComparison("One DeltaNet layer, with backward", SPEED, ours, "fla", theirs, 1, "deltanet")]
