"""The workloads of `heddle bench graphs` in PyTorch, each with the ops that are fastest for it there."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from . import vendored_fla, vision
from .inputs import Inputs, Run, fan_in


def column_sums(i: Inputs) -> Run:
    x = i.random(1, i.size(131072, 70), i.size(1024, 24))
    return i.compile(lambda: [x.sum(0)])


def transpose(i: Inputs) -> Run:
    x = i.random(1, i.size(8192, 70), i.size(8192, 24))
    return i.compile(lambda: [x.t().contiguous()])


def channels_last(i: Inputs) -> Run:
    side = i.size(56, 5)
    x = i.random(1, i.size(128, 2), i.size(96, 6), side, side)
    return i.compile(lambda: [x.permute(0, 2, 3, 1).contiguous()])


def arg_max(i: Inputs) -> Run:
    x = i.random(1, i.size(2048, 7), i.size(50257, 99))
    return i.compile(lambda: [x.argmax(1)])


def top_k(i: Inputs) -> Run:
    """The positions are computed but not checked, since PyTorch breaks ties in no defined order."""
    x = i.random(1, i.size(2048, 7), i.size(32000, 99))
    return lambda: [x.topk(8, 1).values]


def sort_rows(i: Inputs) -> Run:
    x = i.random_f32(i.size(512, 7), i.size(32000, 99))
    return lambda: x.sort(1)


def cum_sum(i: Inputs) -> Run:
    x = i.random_f32(i.size(1024, 7), i.size(50000, 99))
    return i.compile(lambda: [x.cumsum(1)])


def delta_net(i: Inputs, backward: bool) -> Run:
    """transformers' own function, which takes FLA's kernels on a card."""
    if i.device == "cuda":
        vendored_fla.install()
    from transformers.models.qwen3_5.modeling_qwen3_5 import (
        torch_chunk_gated_delta_rule,
    )

    tokens, key_heads, size = i.size(8192, 150), i.size(16, 2), i.size(128, 16)
    q, k = (i.random(fan_in(size), 1, tokens, key_heads, size) for _ in range(2))
    v = i.random(1, 1, tokens, 2 * key_heads, size)
    decay, beta = (i.random_f32(1, tokens, 2 * key_heads) for _ in range(2))

    def f() -> Tensor:
        heads = (x if i.device == "cuda" else x.repeat_interleave(2, 2) for x in (q, k))  # only FLA takes grouped heads
        return torch_chunk_gated_delta_rule(*heads, v, g=-0.1 * decay.sigmoid(), beta=beta.sigmoid())[0]

    return i.with_gradients(f, v.shape, q, k, v, beta, decay) if backward else lambda: [f()]


def small_matmuls(i: Inputs) -> Run:
    n = i.size(32768, 5)
    a, b = i.random(1, n, 24, 32), i.random(0.2, n, 32, 24)
    return i.with_gradients(lambda: a @ b, (n, 24, 24), a, b)


def matmul_f32(i: Inputs) -> Run:
    m, n, k = i.size(4096, 13), i.size(3072, 9), i.size(2048, 7)
    a, b = i.random_f32(m, k), i.random_f32(k, n)
    return lambda: [a @ b]


def matmul_tf32(i: Inputs) -> Run:
    multiply = matmul_f32(i)

    def run() -> Sequence[Tensor]:
        torch.backends.cuda.matmul.allow_tf32 = True
        try:
            return multiply()
        finally:
            torch.backends.cuda.matmul.allow_tf32 = False

    return run


def embedding_bag(i: Inputs, bag: Callable[[Tensor, Tensor], Tensor] = lambda ids, table: F.embedding(ids, table).sum(1)) -> Run:
    rows = i.size(1000000, 50)
    table, ids = i.random(1, rows, i.size(64, 8)), i.indices(rows, i.size(8192, 6), i.size(32, 4))
    return i.with_gradients(lambda: bag(ids, table), (len(ids), table.shape[1]), table)


def segment_sum(i: Inputs) -> Run:
    nodes, edges, width = i.size(100000, 11), i.size(1000000, 40), i.size(32, 4)
    messages, to = i.random(1, edges, width), i.indices(nodes, edges)
    return i.compile(lambda: [messages.new_zeros(nodes, width).index_add_(0, to, messages)])


def scatter_to_one_row(i: Inputs) -> Run:
    rows, width, targets = i.size(1000000, 40), i.size(32, 4), i.size(1000, 11)
    updates, to = i.random_f32(rows, width), i.indices(1, rows)
    return i.compile(lambda: [updates.new_zeros(targets, width).index_add_(0, to, updates)])


def stencil(i: Inputs) -> Run:
    n = i.size(4096, 9)
    start = i.random_f32(n, n)

    def step(grid: Tensor) -> Tensor:
        padded = F.pad(grid, (1, 1, 1, 1))
        return (grid + padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:]) * 0.2

    one_step = i.compile(step)

    def run() -> Sequence[Tensor]:
        grid = start
        for _ in range(10):
            grid = one_step(grid)
        return [grid]

    return run


def odd_mlp_step(i: Inputs) -> Run:
    rows, widths = i.size(4099, 13), [i.size(1023, 17), i.size(3001, 31), i.size(1537, 19), i.size(1001, 7)]
    x, labels = i.random(1, rows, widths[0]), i.indices(widths[-1], rows)
    layers = [(i.weight(a, b).requires_grad_(), i.random(0.1, b).requires_grad_()) for a, b in itertools.pairwise(widths)]
    optimizer = torch.optim.AdamW(itertools.chain(*layers), 1e-4, weight_decay=0, fused=True, capturable=i.device == "cuda")

    @i.compile
    def forward() -> Tensor:
        y = x
        for n, (w, bias) in enumerate(layers):
            y = torch.addmm(bias, y.relu() if n else y, w)
        return F.cross_entropy(y.float(), labels)

    def run() -> Sequence[Tensor]:
        optimizer.zero_grad()
        loss = forward()
        loss.backward()
        optimizer.step()
        return [loss]

    return run


class Encoder:
    """The layers of one block of BERT-base or ViT-B. Each is a weight and a bias."""

    def __init__(self, i: Inputs, hidden: int) -> None:
        self.heads = i.size(12, 2)
        sizes = (hidden, 3 * hidden), (hidden, hidden), (hidden, 4 * hidden), (4 * hidden, hidden)
        self.qkv, self.out, self.up, self.down = ((i.weight(a, b).t().contiguous(), i.random(0.1, b)) for a, b in sizes)
        self.norms = [(i.random(1, hidden), i.random(0.1, hidden)) for _ in range(2)]
        self.params = list(itertools.chain(self.qkv, self.out, self.up, self.down, *self.norms))

    def norm(self, n: int, x: Tensor) -> Tensor:
        return F.layer_norm(x, x.shape[-1:], *self.norms[n])

    def mlp(self, x: Tensor) -> Tensor:
        return F.linear(F.gelu(F.linear(x, *self.up)), *self.down)

    def attention(self, x: Tensor) -> Tensor:
        q, k, v = (t.transpose(1, 2) for t in F.linear(x, *self.qkv).unflatten(2, (3, self.heads, -1)).unbind(2))
        return F.linear(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2), *self.out)


def bert_layer(i: Inputs) -> Run:
    x = i.random(1, i.size(32, 2), i.size(512, 9), i.size(768, 32))
    e = Encoder(i, x.shape[2])

    def forward() -> Tensor:
        y = e.norm(0, x + e.attention(x))
        return e.norm(1, y + e.mlp(y))

    return i.with_gradients(forward, x.shape, x, *e.params)


def vit_block(i: Inputs) -> Run:
    x = i.random(1, i.size(128, 2), i.size(197, 7), i.size(768, 32))
    e = Encoder(i, x.shape[2])

    def forward() -> Tensor:
        y = x + e.attention(e.norm(0, x))
        return y + e.mlp(e.norm(1, y))

    return i.with_gradients(forward, x.shape, x, *e.params)


def swapped(x: Tensor, a: int, b: int) -> Tensor:
    """Returns x with the same shape, but stored with those two axes swapped."""
    return x.transpose(a, b).contiguous().transpose(a, b)


def plain_attention(q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
    return (q @ k.mT * fan_in(q.shape[-1]) + bias).softmax(-1) @ v


def biased_attention(i: Inputs, attend: Callable[..., Tensor]) -> Run:
    shape = _, length, heads, _ = i.size(16, 2), i.size(512, 9), i.size(12, 2), i.size(64, 8)
    q, k, v = (i.random(1, *shape).transpose(1, 2).contiguous() for _ in range(3))
    bias = i.random(1, 1, heads, length, length)
    return i.with_gradients(lambda: attend(q, k, v, bias).transpose(1, 2), shape, q, k, v, bias, layout=lambda g: swapped(g, 1, 2))


def recurrent(i: Inputs, kind: type[nn.LSTM] | type[nn.GRU], batch: int, steps: int, width: int) -> Run:
    """On a card this is cuDNN's RNN, which torch.compile does not trace. It takes time as its first axis."""
    shape = i.size(batch, 3), i.size(steps, 5), i.size(width, 8)
    x = i.random(1, *shape).transpose(0, 1).contiguous()
    rnn = i.fill(kind(shape[2], shape[2], device=i.device, dtype=i.dtype))
    return i.with_gradients(lambda: rnn(x)[0].transpose(0, 1), shape, x, *rnn.parameters(), layout=lambda g: swapped(g, 0, 1))


@dataclass(frozen=True)
class Variant:
    """One way to write a workload."""

    build: Callable[[Inputs], Run]
    label: str = ""
    compiles: bool = True  # False for a single library call, which torch.compile would only repeat
    tunes: bool = False  # cuDNN times its convolutions in the first run


LAYOUTS = {"channels last": torch.channels_last, "channels first": torch.contiguous_format}

# A variant that may fail to be captured comes last, since that can spoil the process for the others.
WORKLOADS: dict[str, list[Variant]] = {
    "colsum": [Variant(column_sums)],
    "transpose": [Variant(transpose)],
    "argmax": [Variant(arg_max)],
    "topk8": [Variant(top_k, compiles=False)],
    "batchnorm_nchw": [Variant(vision.batch_norm_nchw)],
    "bmm_small": [Variant(small_matmuls)],
    "mlp_odd_adamw": [Variant(odd_mlp_step)],
    "bert_layer": [Variant(bert_layer)],
    "vit_block": [Variant(vit_block)],
    "attn_bias": [Variant(partial(biased_attention, attend=plain_attention), "plain ops"),
                  Variant(partial(biased_attention, attend=F.scaled_dot_product_attention), "SDPA", compiles=False)],
    "embedding_bag": [Variant(embedding_bag),
                      Variant(partial(embedding_bag, bag=partial(F.embedding_bag, mode="sum")), "EmbeddingBag", compiles=False)],
    "segment_sum": [Variant(segment_sum)],
    "resnet_block": [Variant(vision.resnet_block, tunes=True)],
    "stem_conv7_maxpool": [Variant(vision.stem, tunes=True)],
    "lstm_100": [Variant(partial(recurrent, kind=nn.LSTM, batch=64, steps=100, width=512), compiles=False)],
    "sort": [Variant(sort_rows, compiles=False)],
    "cumsum": [Variant(cum_sum)],
    "scatter_equal": [Variant(scatter_to_one_row)],
    "stencil": [Variant(stencil)],
    "gru_200": [Variant(partial(recurrent, kind=nn.GRU, batch=32, steps=200, width=256), compiles=False)],
    "depthwise_conv": [Variant(vision.depthwise_conv, compiles=False, tunes=True)],
    "nchw_to_nhwc": [Variant(channels_last)],
    "matmul_fp32": [Variant(matmul_f32, compiles=False)],
    "matmul_tf32": [Variant(matmul_tf32, compiles=False)],
    "deltanet": [Variant(partial(delta_net, backward=True), compiles=False)],
    "deltanet_forward": [Variant(partial(delta_net, backward=False), compiles=False)],
    "resnet18_infer": [Variant(partial(vision.resnet18_inference, layout=f), label) for label, f in LAYOUTS.items()],
    "resnet18_train": [Variant(partial(vision.resnet18_step, layout=f), label) for label, f in LAYOUTS.items()],
}
