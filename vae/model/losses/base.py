"""The interface of a training loss."""

from typing import NamedTuple, Protocol

from torch import Tensor

from vae.model.autoencoder import Autoencoder
from vae.model.posterior import Posterior


class LossValue(NamedTuple):
    """A loss and its named terms."""

    total: Tensor
    """The scalar to minimize, in nats per item."""
    terms: dict[str, Tensor]
    """The unweighted scalar terms. Each is logged as `train_NAME`."""

    def with_term(self, name: str, weight: Tensor | float, term: Tensor) -> "LossValue":
        """Return a copy with `weight * term` added to `total`, and `term` logged as `name`."""
        return LossValue(self.total + weight * term, self.terms | {name: term})


class Loss(Protocol):
    """A training loss.

    It must not read a tensor's value in Python or branch on one, so that the step can be captured as a CUDA graph.
    """

    def __call__(self, model: Autoencoder, x: Tensor, posterior: Posterior, noise: Tensor, beta: Tensor) -> LossValue:
        """Compute the loss of a batch.

        Args:
            model: The model that is being trained.
            x: The items (N, *shape).
            posterior: `model.encode(x)`.
            noise: Standard normal noise (N, z_dim).
            beta: The KL weight at this step, as a scalar tensor.

        Returns:
            The loss and its terms, averaged over the batch.
        """
