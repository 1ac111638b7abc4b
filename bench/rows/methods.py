"""Steps of DPO, GRPO and full fine-tuning."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from ..commands import Commands, Decoding, Rollout, Step
from ..compare import DRIVER, DURATION, PEAK, SPEED, TIME, Comparison
from ..jobs import LATER_STEPS, Figure, Job, Outcome
from .row import GIB, LARGE, METHODS, Row

ROLLOUT = Rollout("qwen3-8b", prompts=8, samples=8, prompt_tokens=128, tokens=512)


@dataclass(frozen=True, kw_only=True)
class OverParts(Comparison):
    """A GRPO step against the sum of a training step, which is `theirs`, and a step of `decoding` for each of its `tokens`."""

    decoding: Job
    tokens: int

    @property
    def jobs(self) -> list[Job]:
        return [*super().jobs, self.decoding]

    def other(self, outcomes: Mapping[str, Outcome], name: str) -> Figure:
        training, decoding = super().other(outcomes, name), outcomes[self.decoding.key].find("decode.*")
        return {"ms": training["ms"] + self.tokens * decoding["ms"]} if training and decoding else {}


def rows(c: Commands) -> list[Row]:
    return [
        Row("dpo", METHODS, _dpo(c)),
        Row("grpo", METHODS, _grpo(c, ROLLOUT)),
        Row("grpo-memory", METHODS, _grpo_memory(c, 11)),
        Row("8b-full", METHODS, _full(c, 78)),
        Row("8b-full-47", METHODS, _full(c, 47)),
    ]


def _dpo(c: Commands) -> list[Comparison]:
    pairs = Step("qwen3-8b", 4, lengths="1024", batch=2)
    dpo, sft = c.finetune(pairs, "--method", "dpo"), c.finetune(replace(pairs, batch=2 * pairs.batch))
    return [Comparison("Qwen3-8B, a DPO step", TIME, dpo, "sft", sft, 1.55, LATER_STEPS)]


def _grpo(c: Commands, r: Rollout) -> list[Comparison]:
    title, ours, sequences = "Qwen3-8B, a GRPO step", c.grpo(r, steps=2), r.prompts * r.samples
    training = c.finetune(Step(r.model, 2, str(r.prompt_tokens + r.tokens), sequences))
    decoding = c.decode(Decoding(r.model, sequences, r.prompt_tokens + r.tokens // 2, adapters=1))
    return [
        OverParts(title, TIME, ours, "parts", training, 1.15, LATER_STEPS, decoding=decoding, tokens=r.tokens),
        *(Comparison(title, SPEED, ours, peer, c.peer_grpo(r, peer), 4, LATER_STEPS, "grpo step") for peer in ("trl", "trl-batching")),
    ]


def _grpo_memory(c: Commands, budget: int) -> list[Comparison]:
    ours = c.grpo(replace(ROLLOUT, prompts=1, tokens=1024), "--quant", "nf4", "--max-memory", f"{budget}GiB", steps=1)
    return [Comparison("Qwen3-8B in NF4, GRPO on 8 samples of 1,024 tokens", DRIVER, ours, goal=budget * GIB, names="done")]


def _full(c: Commands, budget: int) -> list[Comparison]:
    ours = c.step(replace(LARGE, steps=2, full=True), max_memory=f"{budget}GiB")
    title = f"Llama-3-8B, all weights, within {budget} GiB"
    return [Comparison(title, DURATION, ours), Comparison(title, PEAK, ours, goal=budget * GIB)]
