"""Wrappers for every private torch API that this package uses. They are why the torch version has an upper bound."""

import math

import torch
from torch import Tensor, nn

HAS_FAST_LINEAR = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
# A thread block of a fused CUDA kernel processes up to 65,536 values of one tensor, so a single flat vector would leave
# most of a GPU idle. The vector is split into this many tensors.
_TENSORS_PER_KERNEL_LAUNCH = 36


def fast_linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Compute `F.linear` in float32 with oneDNN, without autograd. On AMD processors it is twice as fast as MKL."""
    output: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return output


def cpu_has_bfloat16() -> bool:
    """Return whether the CPU has native bfloat16. No public API excludes emulation, which is slower than float32."""
    # The first call queries the processor. The second also respects an instruction set limit on oneDNN.
    return bool(torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported())


def has_hooks(layer: nn.Module) -> bool:
    """Return whether `layer` or its own parameters have hooks, or `forward` is patched. No public API lists hooks."""
    module_hooks = layer._forward_hooks, layer._forward_pre_hooks, layer._backward_hooks, layer._backward_pre_hooks
    has_parameter_hooks = any(parameter._backward_hooks for parameter in layer.parameters(recurse=False))
    return any(module_hooks) or "forward" in vars(layer) or has_parameter_hooks


def copy_tensors(targets: list[Tensor], sources: list[Tensor]) -> None:
    """Copy each source into its target, with a single kernel launch on a GPU."""
    torch._foreach_copy_(targets, sources)


def apply_fused_adamw(
    weights: Tensor,
    gradient: Tensor,
    moments: tuple[Tensor, Tensor],
    step: Tensor,
    lr: Tensor,
    betas: tuple[float, float],
    weight_decay: float,
) -> None:
    """Update the flat vectors `weights` and `moments` in place, with the fused kernel of `torch.optim.AdamW`.

    That class is not used, since its first step imports torch's compiler, which takes a second in each worker.
    """
    chunk_size = len(weights) if weights.is_cpu else 8 * math.ceil(len(weights) / (8 * _TENSORS_PER_KERNEL_LAUNCH))
    weight_chunks = weights.split(chunk_size)
    torch._fused_adamw_(
        weight_chunks,
        gradient.split(chunk_size),
        moments[0].split(chunk_size),
        moments[1].split(chunk_size),
        [],
        [step] * len(weight_chunks),
        lr=lr,
        beta1=betas[0],
        beta2=betas[1],
        weight_decay=weight_decay,
        eps=1e-8,
        amsgrad=False,
        maximize=False,
    )
