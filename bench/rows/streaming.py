"""Steps of models that are larger than their budget, whose weights come from the host."""

from ..commands import Commands, Step
from ..compare import DRIVER, SHARE_OF_SPEED, Comparison
from ..jobs import LATER_STEPS
from .row import ATTENTION, GIB, STREAMING, Row


def rows(c: Commands) -> list[Row]:
    qwen, gpt_oss = Step("qwen3.5-35b-a3b", 2, batch=8, quant="nf4", modules=ATTENTION), Step("gpt-oss-120b", 2, batch=16, modules=ATTENTION)
    return [
        Row("stream-8b", STREAMING, _streamed(c, "Llama-3-8B", Step("llama3-8b", 4, batch=4), 7, 0.8)),
        Row("stream-70b", STREAMING, _streamed(c, "Llama-3-70B in NF4", Step("llama3-70b", 2, batch=4, quant="nf4"), 11, 0.85)),
        Row("stream-qwen3.5", STREAMING, _streamed(c, "Qwen3.5-35B-A3B in NF4", qwen, 7, 0.7)),
        Row("stream-gpt-oss", STREAMING, _streamed(c, "gpt-oss-120b", gpt_oss, 15, 0.7)),
    ]


def _streamed(c: Commands, model: str, step: Step, budget: int, goal: float) -> list[Comparison]:
    title, ours = f"{model}, {step.batch} rows, within {budget} GiB", c.finetune(step, "--max-memory", f"{budget}GiB")
    return [
        Comparison(title, SHARE_OF_SPEED, ours, "resident", c.finetune(step, "--recompute", "on"), goal, LATER_STEPS),
        Comparison(title, DRIVER, ours, goal=budget * GIB, names="done"),
    ]
