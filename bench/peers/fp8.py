"""Frozen linear layers that multiply in fp8, scaled by rows, for the output and for the input's gradient."""

from typing import Any

import torch
from peft.tuners.lora import LoraLayer
from torch import Tensor, nn

FP8 = torch.float8_e4m3fn


def by_rows(x: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the codes of a matrix, and a column of scales."""
    scale = x.abs().amax(1, keepdim=True).float().clamp(min=1e-12) / torch.finfo(FP8).max
    return (x / scale).to(FP8), scale


def multiply(x: Tensor, codes: Tensor, scale: Tensor) -> Tensor:
    """Returns x·Wᵀ, where W is codes·scale."""
    x_codes, x_scale = by_rows(x.flatten(0, -2).contiguous())
    y = torch._scaled_mm(x_codes, codes.t(), x_scale, scale.view(1, -1), out_dtype=torch.bfloat16, use_fast_accum=True)
    return y.to(x.dtype).unflatten(0, x.shape[:-1])


class Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, codes: Tensor, scale: Tensor, transposed: Tensor, transposed_scale: Tensor) -> Tensor:
        ctx.save_for_backward(transposed, transposed_scale)
        return multiply(x, codes, scale)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None, None]:
        return multiply(gradient, *ctx.saved_tensors), None, None, None, None


class Linear(nn.Module):
    """It keeps the weight twice, since fp8 matmuls read both operands K-major."""

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.codes, self.scale = map(nn.Buffer, by_rows(weight))
        self.transposed, self.transposed_scale = map(nn.Buffer, by_rows(weight.t().contiguous()))

    def forward(self, x: Tensor) -> Tensor:
        return Product.apply(x, self.codes, self.scale, self.transposed, self.transposed_scale)


def convert(model: nn.Module) -> None:
    """Replaces the frozen layer under each adapter. None may have a bias."""
    for layer in [module for module in model.modules() if isinstance(module, LoraLayer)]:
        assert layer.base_layer.bias is None
        layer.base_layer = Linear(layer.base_layer.weight.detach())
