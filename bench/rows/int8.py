"""Steps and matmuls in 8 bits."""

from dataclasses import replace

from ..commands import Commands, Step
from ..compare import ARITHMETIC, SPEED, Comparison
from .row import INT8, LARGE, MEDIUM, ON_CPU, Row


def rows(c: Commands) -> list[Row]:
    large = replace(LARGE, matmul="int8")
    nf4 = c.step(replace(large, quant="nf4"))
    return [
        Row("int8", INT8, [
            Comparison("Llama-3-8B with int8 matmuls", SPEED, c.step(large), "fp8", c.peer_step(LARGE, "fp8"), 1.15),
            *_over_exact(c, "Llama-3-8B with int8 matmuls", LARGE, None),
        ]),
        Row("int8-nf4", INT8, [Comparison("Llama-3-8B in NF4 with int8 matmuls", SPEED, nf4, "bf16", c.step(LARGE), 1.25)]),
        _older(c, "sm_86", 6, 1.15),
        _older(c, "sm_75", 4, 0.9),  # Hopper runs this target's int8 no faster than its fp16
        _older(c, "sm_61", 2, 1.2),
        Row("int8-cpu", INT8, _over_exact(c, "SmolLM2-135M on the CPU with int8 matmuls", ON_CPU, 1.3), on_cpu=True),
        Row("int8-matmul", INT8, _matmul(c)),
        Row("int8-loops", INT8, [_over_loop(c, target) for target in ("sm_86", "sm_75", "sm_61")]),
    ]


def _over_exact(c: Commands, title: str, step: Step, goal: float | None) -> list[Comparison]:
    return [Comparison(title, SPEED, c.step(replace(step, matmul="int8")), "exact", c.step(step), goal)]


def _older(c: Commands, target: str, steps: int, goal: float) -> Row:
    title, step = f"Llama-3.2-1B with int8 matmuls, code for {target}", replace(MEDIUM, steps=steps, target=target)
    return Row("int8-" + target.replace("_", ""), INT8, _over_exact(c, title, step, goal))


def _matmul(c: Commands) -> list[Comparison]:
    ours, theirs = c.kernels("int8", 0.4)
    return [Comparison("Matmul in int8, {}×{}×{}", SPEED, ours, "int8", theirs, 1, r"int8 matmul (\d+)x(\d+)x(\d+)")]


def _over_loop(c: Commands, target: str) -> Comparison:
    title, job = f"Matmul in int8, 4096×4096×4096, code for {target}", c.older_int8(target)
    return Comparison(title, ARITHMETIC, job, "instruction", job, 0.65, "int8 matmul 4096x4096x4096", "int8 instruction alone")
