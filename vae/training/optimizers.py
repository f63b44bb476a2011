"""The AdamW and SOAP optimizers, implemented on a flat weight vector."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, override

import torch
from torch import Tensor

from vae.support.threads import single_thread
from vae.support.torch_internals import apply_fused_adamw


class Optimizer(Protocol):
    """An optimizer whose step consists of `before_step`, `update` and `after_step`.

    Only `update` launches the same kernels at every step, so only it can be captured as a CUDA graph.
    """

    def before_step(self, gradient: Tensor, lr: float, global_step: int) -> None:
        """Write `lr` and `global_step`, which starts at 1, to device tensors, and update any gradient statistics."""

    def update(self, gradient: Tensor) -> None:
        """Update the weights in place. `gradient` may be overwritten."""

    def after_step(self, global_step: int) -> None:
        """Run periodic work that cannot be captured, such as an update of the preconditioner."""

    def get_moments(self) -> dict[str, Tensor]:
        """Return the state vectors that have the layout of the weights. They are not copies."""

    def get_preconditioner_state(self) -> dict[str, Tensor]:
        """Return all other state tensors. They are not copies."""


class Adam(Optimizer):
    """AdamW, as one fused kernel."""

    def __init__(self, weights: Tensor, weight_decay: float, betas: tuple[float, float] = (0.9, 0.999)) -> None:
        self.weights, self.weight_decay, self.betas = weights, weight_decay, betas
        self.momentum, self.variance, self._gradient = (torch.zeros_like(weights) for _ in range(3))
        self._global_step = weights.new_zeros(())
        # The CPU kernel uses the learning rate in float64. The CUDA kernel accepts only float32.
        self._lr = weights.new_zeros((), dtype=torch.float64 if weights.is_cpu else torch.float32)

    @override
    def before_step(self, gradient: Tensor, lr: float, global_step: int) -> None:
        self._lr.fill_(lr)
        self._global_step.fill_(global_step)

    @override
    def update(self, gradient: Tensor) -> None:
        if gradient.dtype != self.weights.dtype:
            gradient = self._gradient.copy_(gradient)
        moments = self.momentum, self.variance
        apply_fused_adamw(self.weights, gradient, moments, self._global_step, self._lr, self.betas, self.weight_decay)

    @override
    def after_step(self, global_step: int) -> None:
        pass

    @override
    def get_moments(self) -> dict[str, Tensor]:
        return {"momentum": self.momentum, "variance": self.variance}

    @override
    def get_preconditioner_state(self) -> dict[str, Tensor]:
        return {}


@dataclass(frozen=True)
class MatrixLocation:
    """The offset and the shape of a row-major weight matrix in the flat vector."""

    offset: int
    row_count: int
    column_count: int

    def get_view(self, vector: Tensor) -> Tensor:
        """Return this matrix as a view of `vector`, which has the layout of the weights."""
        return vector.as_strided((self.row_count, self.column_count), (self.column_count, 1), self.offset)


class Soap(Optimizer):
    """One-sided SOAP (Vyas et al. 2024, arXiv:2409.11321).

    For each weight matrix, it runs Adam in the eigenbasis of the gradient's Gram matrix G'G, which rotates the
    layer's input side. Also rotating the output side is slower, and does not improve these networks.

    Args:
        weights: The flat weight vector, which is updated in place.
        weight_decay: The decoupled weight decay.
        layers: The location of each weight matrix in `weights`.
        dtype: The dtype of the gradients, in which the rotations are computed.
        rotate_first: Whether to rotate the first layer too. That trains worse if its input is a whole image, because
            many directions in pixel space contain only noise.
    """

    BETAS = (0.85, 0.97)
    GRAM_DECAY = 0.8
    GRAM_UPDATE_INTERVAL = 8
    BASIS_UPDATE_INTERVAL = 80
    EARLY_BASIS_UPDATE_STEPS = (4, 16, 40)

    # Wider layers are not rotated, because the cost of a rotation is quadratic in the fan-in.
    MAX_ROTATED_FAN_IN = 2048
    # A step changes a unit's output in proportion to its fan-in, so the full learning rate kills a wider layer's ReLUs.
    MAX_FAN_IN_AT_FULL_LR = 256
    # With these betas, Adam's variance is always at least this fraction of its squared momentum. A basis update must
    # restore that bound: it can rotate momentum into a direction with zero variance, which gives an unbounded step.
    MIN_VARIANCE_RATIO = 1 / 3

    def __init__(
        self,
        weights: Tensor,
        weight_decay: float,
        layers: Sequence[MatrixLocation],
        dtype: torch.dtype,
        rotate_first: bool = False,
    ) -> None:
        self.weights, self.weight_decay = weights, weight_decay
        self._rotated_layers = [
            layer for layer in layers[0 if rotate_first else 1 :] if layer.column_count <= self.MAX_ROTATED_FAN_IN
        ]
        self._grams = [weights.new_zeros(matrix.column_count, matrix.column_count) for matrix in self._rotated_layers]
        self._bases = [torch.zeros_like(gram, dtype=dtype) for gram in self._grams]
        self._lr_scales = torch.ones_like(weights)
        for layer in layers:
            layer.get_view(self._lr_scales).fill_(min(1, self.MAX_FAN_IN_AT_FULL_LR / layer.column_count))
        # With lr=1 and weight_decay=1, AdamW overwrites its "weights" with its update.
        self._update = torch.zeros_like(weights)
        self._adam = Adam(self._update, weight_decay=1, betas=self.BETAS)
        self._lr, self._decay_factor = weights.new_zeros(()), weights.new_zeros(())

    @override
    def before_step(self, gradient: Tensor, lr: float, global_step: int) -> None:
        self._lr.fill_(lr)
        self._decay_factor.fill_(1 - lr * self.weight_decay)
        self._adam.before_step(gradient, 1, global_step)
        for matrix, gram, basis in zip(self._rotated_layers, self._grams, self._bases, strict=True):
            if global_step == 1:
                block = matrix.get_view(gradient)
                gram.copy_(block.T @ block).mul_(1 - self.GRAM_DECAY)
                basis.copy_(torch.linalg.eigh(gram.double().nan_to_num(0, 0, 0)).eigenvectors.flip(1))
            if self._should_update_bases(global_step) or global_step % self.GRAM_UPDATE_INTERVAL == 0:
                block = matrix.get_view(gradient)
                gram.lerp_((block.T @ block).to(gram.dtype), 1 - self.GRAM_DECAY)

    @override
    def update(self, gradient: Tensor) -> None:
        for matrix, basis in zip(self._rotated_layers, self._bases, strict=True):
            block = matrix.get_view(gradient)
            block.copy_(block @ basis)
        self._adam.update(gradient)
        for matrix, basis in zip(self._rotated_layers, self._bases, strict=True):
            block = matrix.get_view(self._update)
            low_precision_block = matrix.get_view(gradient).copy_(block)
            block.copy_(low_precision_block @ basis.T)
        self.weights.mul_(self._decay_factor).addcmul_(self._update.mul_(self._lr), self._lr_scales)

    @override
    def after_step(self, global_step: int) -> None:
        if self._should_update_bases(global_step):
            with single_thread():
                for matrix, gram, basis in zip(self._rotated_layers, self._grams, self._bases, strict=True):
                    self._update_basis(matrix, gram, basis)

    def _should_update_bases(self, number: int) -> bool:
        """Return True periodically, and more often in the first steps, when gradient directions change fastest."""
        return number % self.BASIS_UPDATE_INTERVAL == 0 or number in self.EARLY_BASIS_UPDATE_STEPS

    def _update_basis(self, matrix: MatrixLocation, gram: Tensor, basis: Tensor) -> None:
        """Run one step of the power iteration, and transform Adam's moments to the new basis."""
        old_basis = basis.to(gram.dtype, copy=True)
        product = gram @ old_basis
        order = (product * old_basis).sum(0).argsort(descending=True)
        basis.copy_(torch.linalg.qr(product[:, order]).Q)
        momentum, variance = matrix.get_view(self._adam.momentum), matrix.get_view(self._adam.variance)
        momentum.copy_(momentum.to(basis.dtype) @ old_basis.to(basis.dtype).T @ basis)
        variance.copy_(variance[:, order].clamp_(min=self.MIN_VARIANCE_RATIO * momentum.square()))

    @override
    def get_moments(self) -> dict[str, Tensor]:
        return self._adam.get_moments()

    @override
    def get_preconditioner_state(self) -> dict[str, Tensor]:
        grams = {f"gram.{index}": gram for index, gram in enumerate(self._grams)}
        bases = {f"basis.{index}": basis for index, basis in enumerate(self._bases)}
        return grams | bases


def locate_weight_matrices(parameters: Sequence[Tensor]) -> list[MatrixLocation]:
    """Locate the matrices among `parameters`, which are views of a flat vector. A convolution has a row per filter."""
    matrices = [parameter for parameter in parameters if parameter.dim() > 1]
    return [MatrixLocation(int(matrix.storage_offset()), len(matrix), matrix[0].numel()) for matrix in matrices]
