"""One training step. It operates on preallocated tensors, so that it can be captured as a CUDA graph."""

import copy
from contextlib import nullcontext
from pkgutil import resolve_name
from typing import NamedTuple

import torch
from torch import Tensor

from vae.config.losses import LOSSES
from vae.config.networks import get_network
from vae.config.user_functions import UserFunction
from vae.model.autoencoder import Autoencoder
from vae.model.losses.base import Loss
from vae.model.losses.classification import add_classification_loss
from vae.model.losses.custom import load_custom_loss
from vae.support.torch_internals import copy_tensors
from vae.training import flat_parameters
from vae.training.cuda_graphs import CudaGraphCache, is_capturable
from vae.training.optimizers import Adam, Optimizer, Soap, locate_weight_matrices

# Power-function EMA: step t has weight t ** 8, so the average covers about the last tenth of a run of any length.
_EMA_POWER = 8


class Batch(NamedTuple):
    """The preallocated input tensors of a training step."""

    x: Tensor  # (N, *shape)
    noise: Tensor  # (N, z_dim), for the reparameterization
    labels: Tensor  # (N,), used only by a conditional model


class TrainingStep:
    """The optimizer step. It trains a copy of `model`, and maintains the EMA of the weights in `model` itself.

    `compute_gradients` and `update_weights` launch the same kernels on the same memory at every step of a given batch
    size. `train_step` does everything that varies between steps, including the updates of SOAP's statistics.

    Attributes:
        training_model: The copy that runs the forward and backward passes.
        global_step: The number of optimizer steps so far.
        term_names: The names of the values that `train_step` returns: the loss terms, and then "loss".
    """

    def __init__(self, model: Autoencoder, compute_dtype: torch.dtype, loss: UserFunction | None = None) -> None:
        self.settings, device = model.settings, model.device
        self.global_step = 0
        # A built-in network trains with its weights in `compute_dtype`. A custom network may need float32 for some
        # operations, so it keeps float32 weights and runs under autocast.
        weight_dtype = torch.float32 if self.settings.has_custom_network else compute_dtype
        self._autocast = nullcontext() if weight_dtype == compute_dtype else torch.autocast(device.type, compute_dtype)
        self.training_model = copy.deepcopy(model)
        self._parameters = _get_trainable_parameters(self.training_model)
        self._compute_weights = flat_parameters.flatten_parameters(self._parameters, weight_dtype)
        self._gradient = torch.zeros_like(self._compute_weights)
        self._gradient_views = flat_parameters.create_views(self._gradient, self._parameters)
        self._ema_weights = flat_parameters.flatten_parameters(_get_trainable_parameters(model), torch.float32)
        # The float32 master weights, which the optimizer updates.
        self._weights = self._compute_weights if weight_dtype == torch.float32 else self._ema_weights.clone()
        layers = locate_weight_matrices(self._parameters)
        rotate_first = get_network(self.settings).has_patch_embedding
        self._optimizer: Optimizer = (
            Soap(self._weights, self.settings.weight_decay, layers, weight_dtype, rotate_first)
            if self.settings.optimizer == "soap"
            else Adam(self._weights, self.settings.weight_decay)
        )
        loss_name = self.settings.loss
        self._loss: Loss = (
            resolve_name(LOSSES[loss_name]) if loss_name in LOSSES else load_custom_loss(loss or loss_name, loss_name)
        )
        self.term_names, self._term_values = ["loss"], self._ema_weights.new_empty(0)
        self.cuda_graphs = CudaGraphCache(device)
        self._is_capturable = loss_name in LOSSES and (
            not self.settings.has_custom_network or all(map(is_capturable, (model.encoder, model.decoder)))
        )
        self._beta, self._ema_update_rate = (self._ema_weights.new_zeros(()) for _ in range(2))
        self._batch_buffers: dict[int, Batch] = {}

    def get_batch_buffers(self, batch_size: int) -> Batch:
        """Return the tensors that the caller fills before `train_step`. They are allocated once per `batch_size`."""
        if batch_size not in self._batch_buffers:
            x = self._ema_weights.new_empty(batch_size, *self.training_model.shape)
            noise = x.new_empty(batch_size, self.settings.z_dim)
            self._batch_buffers[batch_size] = Batch(x, noise, x.new_empty(batch_size, dtype=torch.int64))
        return self._batch_buffers[batch_size]

    def train_step(self, batch: Batch, beta: float) -> Tensor:
        """Run one optimizer step on the filled buffers `batch`, and return the values of `term_names`."""
        self.global_step += 1
        lr = float(self.settings.lr) * min(1, self.global_step / max(1, int(self.settings.warmup_steps)))
        self._beta.fill_(beta)
        self._ema_update_rate.fill_((_EMA_POWER + 1) / (_EMA_POWER + self.global_step))
        if self._is_capturable:
            self.cuda_graphs.run(len(batch.x), lambda: self.compute_gradients(batch))
        else:
            self.compute_gradients(batch)
        self._optimizer.before_step(self._gradient, lr, self.global_step)
        self.cuda_graphs.run("update", self.update_weights)
        self._optimizer.after_step(self.global_step)
        return self._term_values

    def compute_gradients(self, batch: Batch) -> None:
        """Run the forward and backward passes, and write the gradient and the loss terms to their buffers."""
        with self._autocast:
            posterior = self.training_model.encode(batch.x)
            loss = self._loss(self.training_model, batch.x, posterior, batch.noise, self._beta)
            if self.settings.conditional:
                z = posterior.draw(batch.noise)
                loss = add_classification_loss(loss, self.training_model, z, batch.labels, self._beta)
        gradients = torch.autograd.grad(loss.total, self._parameters, materialize_grads=True)
        # The zero gradient that is materialized for an unused parameter has requires_grad=True.
        copy_tensors(self._gradient_views, [gradient.detach() for gradient in gradients])
        terms = loss.terms | {"loss": loss.total}
        self.term_names = list(terms)
        torch.stack([term.detach().float() for term in terms.values()], out=self._term_values)

    def update_weights(self) -> None:
        """Apply the optimizer's update to the master weights, and then update the compute weights and the EMA."""
        self._optimizer.update(self._gradient)
        self._compute_weights.copy_(self._weights)
        if self.settings.average_weights:
            self._ema_weights.lerp_(self._weights, self._ema_update_rate)

    def sync_eval_model(self, model: Autoencoder) -> None:
        """Copy the training model's buffers into `model`, and its weights too if `average_weights` is false."""
        for destination, source in zip(model.buffers(), self.training_model.buffers(), strict=True):
            destination.copy_(source)
        if not self.settings.average_weights:
            self._ema_weights.copy_(self._weights)

    def get_state(self) -> dict[str, Tensor]:
        """Return the master weights, the optimizer state and the training model's buffers, for a checkpoint."""
        vectors = self._get_flat_state()
        packed = {name: flat_parameters.pack_vector(vector, self._parameters) for name, vector in vectors.items()}
        return packed | self._get_other_state()

    def load_state(self, state: dict[str, Tensor], global_step: int) -> None:
        """Restore the `state` that `get_state` returned after `global_step` steps."""
        self.global_step = global_step
        for name, vector in self._get_flat_state().items():
            flat_parameters.unpack_vector(state[name], vector, self._parameters)
        for name, tensor in self._get_other_state().items():
            tensor.copy_(state[name])
        self._compute_weights.copy_(self._weights)

    def _get_flat_state(self) -> dict[str, Tensor]:
        """Return the state vectors that have the padded layout of the weights."""
        moments = {f"optimizer.{name}": vector for name, vector in self._optimizer.get_moments().items()}
        return {"weights": self._weights} | moments

    def _get_other_state(self) -> dict[str, Tensor]:
        """Return the preconditioner, and the buffers that training can change, such as BatchNorm statistics."""
        state = {f"optimizer.{name}": tensor for name, tensor in self._optimizer.get_preconditioner_state().items()}
        constants = dict(self.training_model.named_buffers(recurse=False))
        constants |= self.training_model.likelihood.named_buffers("likelihood")
        buffers = self.training_model.named_buffers()
        return state | {f"learner.{name}": tensor for name, tensor in buffers if name not in constants}


def _get_trainable_parameters(model: Autoencoder) -> list[Tensor]:
    return [parameter for parameter in model.parameters() if parameter.requires_grad]
