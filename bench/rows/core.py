"""Steps of Llamas, other graphs, kernels, start-up and accuracy."""

from dataclasses import replace

from ..commands import Commands, Step
from ..compare import BANDWIDTH, GRAD_NORM, LOSS, SPEED, TIME, WAIT, Comparison
from ..graphs import GraphComparison
from .row import (
    CHECKS,
    GRAPHS,
    KERNELS,
    LARGE,
    MEDIUM,
    ON_CPU,
    RESNET,
    SMALL,
    STEPS,
    Row,
)

# The workloads of `heddle bench graphs`. The first sixteen are its core.
GRAPH_NAMES = """
    colsum transpose argmax topk8 batchnorm_nchw bmm_small mlp_odd_adamw bert_layer vit_block attn_bias embedding_bag
    segment_sum resnet_block resnet_block_im2col stem_conv7_maxpool lstm_100
    resnet_block_taps sort cumsum scatter_equal stencil gru_200 depthwise_conv nchw_to_nhwc matmul_fp32 matmul_tf32""".split()
CORE = GRAPH_NAMES[:16]
RESNET_NAMES = ["resnet18_infer", "resnet18_train"]
MEAN_GOAL, COMPILE_GOAL = 0.9, 3.0  # a speed-up, and seconds


def rows(c: Commands) -> list[Row]:
    return [
        Row("8b", STEPS, _steps(c, "Llama-3-8B", LARGE, 1.10, "eager", "liger", "unsloth")),
        Row("1b", STEPS, _steps(c, "Llama-3.2-1B", MEDIUM, 1.10, "compile", "eager", "liger")),
        Row("1b-full", STEPS, _steps(c, "Llama-3.2-1B, all weights", replace(MEDIUM, steps=8, full=True), 1.10)),
        Row("135m", STEPS, _steps(c, "SmolLM2-135M", SMALL, 1.5, "eager")),
        Row("budget", STEPS, _budget(c)),
        Row("nf4", STEPS, _nf4(c)),
        Row("mixed", STEPS, _mixed(c)),
        Row("cpu", STEPS, _cpu(c), on_cpu=True),
        Row("graphs", GRAPHS, _graphs(c)),
        Row("resnet", RESNET, _resnet(c), on_cpu=True),
        Row("matmul", KERNELS, _matmul(c)),
        Row("attention", KERNELS, _attention(c)),
        Row("fused", KERNELS, _fused(c)),
        Row("dequant", KERNELS, _dequant(c)),
        Row("nf4-cost", CHECKS, _nf4_cost(c)),
        Row("start-up", CHECKS, _start_up(c)),
        Row("gradient", CHECKS, _gradient(c)),
    ]


def _steps(c: Commands, title: str, step: Step, goal: float, *others: str) -> list[Comparison]:
    ours = c.step(step)
    return [
        Comparison(title, SPEED, ours, "graph", c.peer_step(step, "graph"), goal),
        *(Comparison(title, SPEED, ours, stack, c.peer_step(step, stack)) for stack in others),
    ]


def _budget(c: Commands) -> list[Comparison]:
    ours, theirs = c.step(LARGE, max_memory="17.6GiB"), c.peer_step(LARGE, "compile", checkpointing=True)
    return [Comparison("Llama-3-8B within 17.6 GiB", SPEED, ours, "recompute", theirs, 1.15)]


def _nf4(c: Commands) -> list[Comparison]:
    title, step = "Llama-3-8B in NF4", replace(LARGE, quant="nf4")
    return [
        Comparison(title, SPEED, c.step(step), "bitsandbytes", c.peer_step(step, "eager"), 1.5),
        Comparison(title, SPEED, c.step(step), "unsloth", c.peer_step(step, "unsloth")),
    ]


def _nf4_cost(c: Commands) -> list[Comparison]:
    return [Comparison("Llama-3-8B, a step in NF4", TIME, c.step(replace(LARGE, quant="nf4")), "bf16", c.step(LARGE), 1.12)]


def _mixed(c: Commands) -> list[Comparison]:
    title, step = "Llama-3-8B, rows of mixed length", Step("llama3-8b", 4, lengths="50-2000", batch=8)
    return [Comparison(title, SPEED, c.step(step), stack, c.peer_step(step, stack)) for stack in ("liger", "unsloth")]


def _cpu(c: Commands) -> list[Comparison]:
    return [Comparison("SmolLM2-135M on the CPU", SPEED, c.step(ON_CPU), "eager", c.peer_step(ON_CPU, "eager"), 1)]


def _graphs(c: Commands) -> list[Comparison]:
    names, goals = c.chosen(GRAPH_NAMES), {"bert_layer": 1.0, "vit_block": 1.0}
    ours = c.graphs(names)
    # However heddle's ResNet block is written, it is measured against PyTorch's convolution.
    in_pytorch = {"resnet_block_im2col": "resnet_block", "resnet_block_taps": "resnet_block"}
    return [
        GraphComparison(name, SPEED, ours, "pytorch", c.peer_graph(in_pytorch.get(name, name), ours), goals.get(name, 0.5), name)
        for name in names
    ]


def _resnet(c: Commands) -> list[Comparison]:
    names = c.chosen(RESNET_NAMES)
    ours = c.graphs(names, on_cpu=True)
    return [GraphComparison(name, SPEED, ours, "pytorch", c.peer_graph(name, ours, on_cpu=True), 0.7, name) for name in names]


def _matmul(c: Commands) -> list[Comparison]:
    ours, theirs = c.kernels("matmul", 0.8)
    return [
        Comparison("Matmul {}, {}×{}×{}", SPEED, ours, "cublas", theirs, 0.97, r"matmul (..) (\d+)x(?!16x)(\d+)x(\d+)"),
        Comparison("LoRA matmul {}, {}×16×{}", SPEED, ours, "cublas", theirs, names=r"matmul (..) (\d+)x16x(\d+)"),
    ]


def _attention(c: Commands) -> list[Comparison]:
    (ours, theirs), title, names = c.kernels("attention", 0.4), "Attention, head size {}, ", r"attention \S+ head (\d+) "
    return [
        Comparison(title + "forward", SPEED, ours, "cudnn", theirs, names=names + "forward"),
        Comparison(title + "forward and backward", SPEED, ours, "cudnn", theirs, 0.85, names + "both"),
    ]


def _fused(c: Commands) -> list[Comparison]:
    (ours, theirs), names = c.kernels("fused", 0.4), r"(\w+) (forward|backward)"
    return [
        Comparison("{}, {}", BANDWIDTH, ours, "copy", theirs, 0.85, names, baseline="copy"),
        Comparison("{}, {}", SPEED, ours, "compile", theirs, names=names),
    ]


def _dequant(c: Commands) -> list[Comparison]:
    ours, theirs = c.kernels("dequant", 0.4, dtype="fp16", only="scores")
    return [Comparison("Scores of {} keys stored in {} bits", SPEED, ours, "triton", theirs, 1, r"dequant scores (\d+) at (\d) bits")]


def _start_up(c: Commands) -> list[Comparison]:
    cold, warm = c.start_up("llama3-1b")
    return [
        Comparison("Llama-3.2-1B, start-up with empty caches", WAIT, cold, goal=5),
        Comparison("Llama-3.2-1B, start-up with warm caches", WAIT, warm, goal=2),
    ]


def _gradient(c: Commands) -> list[Comparison]:
    comparisons = []
    for dtype, tolerance in ("fp32", 1e-4), ("bf16", 1e-2):
        ours, theirs = c.gradient("llama3-1b", dtype)
        for what, metric in ("loss", LOSS), ("gradient norm", GRAD_NORM):
            comparisons.append(Comparison(f"Llama-3.2-1B, {what} in {dtype}", metric, ours, "peft", theirs, tolerance))
    return comparisons
