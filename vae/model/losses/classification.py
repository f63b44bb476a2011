"""The classification term that a conditional model adds to any loss.

The model is p(z) p(x | z) p(y | z), and a class is sampled from p(z | y). Only training therefore needs labels.
"""

from torch import Tensor, nn

from vae.model.autoencoder import Autoencoder
from vae.model.losses.base import LossValue

_LABEL_WEIGHT = 30  # unweighted, the 2 or 3 nats of a label are negligible next to the hundreds of an item


def add_classification_loss(loss: LossValue, model: Autoencoder, z: Tensor, labels: Tensor, beta: Tensor) -> LossValue:
    """Return `loss` plus the weighted cross-entropy of `labels` under the model's linear classifier on `z`."""
    assert model.classifier
    logits = nn.functional.linear(z, model.classifier.weight.float(), model.classifier.bias.float())
    return loss.with_term("label", _LABEL_WEIGHT * beta.clamp(min=1), nn.functional.cross_entropy(logits, labels))
