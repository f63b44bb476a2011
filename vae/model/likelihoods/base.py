"""The interface of a likelihood."""

from abc import ABC, abstractmethod
from typing import override

import torch
from torch import Tensor, nn

from vae.data.modality import Shape
from vae.data.transform import FeatureTransform

BIN_WIDTH = 1 / 255  # of an 8-bit value that is scaled to [0, 1]


class Likelihood(nn.Module, ABC):
    """The distribution p(x | z), as a function of the decoder's output `params`.

    Any `nn.Parameter` of a likelihood is trained with the networks. During training it can be bfloat16 while `params`
    is float32, so cast it with `.float()`.

    Args:
        shape: The shape of one item.
        transform: The fitted feature transform of the data.
    """

    output_shape: Shape
    """The shape of `params` for one item. It can differ from `shape` only in the first axis."""
    max_bits_per_dim: float | None = None
    """A bound above the NLL of an uninformed model, for detecting divergence. None if that depends on the data."""
    is_discretized: bool = False
    """Whether it assigns a probability to each of 256 levels, so that its NLL can be reported in bits per dimension."""

    def __init__(self, shape: Shape, transform: FeatureTransform) -> None:
        super().__init__()
        self.shape = shape
        self.is_eight_bit = transform.is_eight_bit

    def to_encoder_input(self, x: Tensor) -> Tensor:
        """Preprocess items for the encoder. The default is the identity.

        Args:
            x: The items (N, *shape).

        Returns:
            The encoder's inputs (N, *schema.input_shape).
        """
        return x

    def compute_input_offset(self, mean_item: Tensor) -> Tensor:
        """Compute the offset that `centre_inputs` subtracts from the encoder's inputs.

        Args:
            mean_item: The mean training item.

        Returns:
            The offset, of shape `schema.input_shape`.
        """
        return self.to_encoder_input(mean_item[None])[0]

    def generate(self, params: Tensor, generator: torch.Generator | None) -> Tensor:
        """Compute the items that `Vae.sample` returns.

        The default is `mean`, since observation noise degrades an image. Likelihoods for rows return `sample`.

        Args:
            params: The decoder's output (N, *output_shape).
            generator: The random number generator, or None for the global generator.

        Returns:
            The items (N, *shape).
        """
        return self.mean(params)

    def register_constants(self, **constants: Tensor) -> None:
        """Register tensors that are derived from the transform as buffers that checkpoints do not store.

        Args:
            **constants: The tensors, by attribute name.
        """
        for name, tensor in constants.items():
            self.register_buffer(name, tensor, persistent=False)

    @abstractmethod
    def compute_initial_bias(self, mean_item: Tensor) -> Tensor:
        """Compute the offset that `start_at_mean` adds to the decoder's output.

        Args:
            mean_item: The mean training item.

        Returns:
            The `params`, of shape `output_shape`, whose `mean` is `mean_item`.
        """

    @abstractmethod
    def mean(self, params: Tensor) -> Tensor:
        """Compute the point estimate that `Vae.decode` returns.

        Args:
            params: The decoder's output (N, *output_shape).

        Returns:
            The items (N, *shape).
        """

    @abstractmethod
    def sample(self, params: Tensor, generator: torch.Generator | None) -> Tensor:
        """Sample from p(x | z), including the observation noise.

        Args:
            params: The decoder's output (N, *output_shape).
            generator: The random number generator, or None for the global generator.

        Returns:
            The items (N, *shape).
        """

    @abstractmethod
    def compute_nll(self, params: Tensor, x: Tensor) -> Tensor:
        """Compute -log p(x | z) for K latent samples per item. Training mode can use a faster approximation.

        Args:
            params: The decoder's outputs (N, K, *output_shape).
            x: The items (N, *shape).

        Returns:
            The NLL (N, K), in nats.
        """

    def compute_mean_nll(self, params: Tensor, x: Tensor) -> Tensor:
        """Compute the batch mean of -log p(x | z) for one latent sample per item. Override it for speed.

        Args:
            params: The decoder's output (N, *output_shape).
            x: The items (N, *shape).

        Returns:
            A scalar, in nats per item.
        """
        return self.compute_nll(params[:, None], x).mean()


class SigmoidMeanLikelihood(Likelihood):
    """The base class for values in [0, 1] whose mean is the sigmoid of the decoder's output."""

    @override
    def compute_initial_bias(self, mean_item: Tensor) -> Tensor:
        return mean_item.logit(eps=1e-3)

    @override
    def mean(self, params: Tensor) -> Tensor:
        return params.sigmoid()
