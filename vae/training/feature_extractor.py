"""Training of the small classifier whose features are used for the Frechet distance (`val_sample_distance`)."""

from pathlib import Path

import safetensors.torch
import torch
from filelock import FileLock
from torch import nn

from vae.data.dataset import Data
from vae.evaluation.sample_distance import FEATURE_COUNT, create_feature_extractor, create_input_transform
from vae.inference.batches import as_floats, as_tensor, subsample_evenly
from vae.model.autoencoder import EVAL_BATCH_SIZE
from vae.samplers.gaussian_mixture import assign_kmeans_clusters
from vae.support.files import atomic_write
from vae.support.randomness import temporary_seed
from vae.training.auxiliary import iter_learning_rates, minimize_loss

_FILE_NAME = "features-1.safetensors"
_STEP_COUNT, _TABULAR_STEP_COUNT, _WARMUP_STEPS = 300, 600, 20
_BATCH_SIZE, _LR = 64, 4e-3
_CLUSTER_COUNT = 10
_FLIP_AXES: tuple[list[int], ...] = ([], [2], [3], [2, 3])
_SWAP_FRACTION = 0.15


def ensure_feature_extractor(data: Data) -> Path:
    """Return the path of the feature extractor's weights in the dataset cache. Train it first if it is missing."""
    assert data.folder
    path = data.folder / _FILE_NAME
    with FileLock(data.folder / ".lock"):
        if not path.exists():
            train = _train_image_classifier if data.schema.transform.is_normalized else _train_corruption_classifier
            weights = {name: tensor.clone().contiguous() for name, tensor in train(data).state_dict().items()}
            with atomic_write(path) as temporary_path:
                temporary_path.write_bytes(safetensors.torch.save(weights))
    return path


@temporary_seed(0)
def _train_image_classifier(data: Data) -> nn.Module:
    """Train an extractor to predict the labels or, without labels, each image's k-means cluster and applied flip."""
    images = as_tensor(subsample_evenly(data.train, _STEP_COUNT * _BATCH_SIZE))
    has_labels, flip_count = "train" in data.labels, len(_FLIP_AXES)
    if has_labels:
        labels = as_tensor(subsample_evenly(data.labels["train"], len(images)))
    else:
        thumbnails = [
            nn.functional.adaptive_avg_pool2d(as_floats(chunk, data.schema.transform), 14).flatten(1)
            for chunk in images.split(EVAL_BATCH_SIZE)
        ]
        labels = flip_count * assign_kmeans_clusters(torch.cat(thumbnails), min(_CLUSTER_COUNT, len(images) // 2))
    extractor = create_feature_extractor(data)
    class_count = len(data.classes) if has_labels else flip_count * _CLUSTER_COUNT
    classifier = nn.Sequential(extractor, nn.Linear(FEATURE_COUNT, class_count))

    def compute_batch_loss() -> torch.Tensor:
        indices = torch.randint(len(images), [_BATCH_SIZE])
        x, targets = as_floats(images[indices], data.schema.transform), labels[indices]
        if not has_labels:  # the cluster alone is too easy a target: a blurred image is enough to predict it
            x = torch.cat([chunk.flip(axes) for chunk, axes in zip(x.chunk(flip_count), _FLIP_AXES, strict=True)])
            targets = targets + torch.arange(_BATCH_SIZE) * flip_count // _BATCH_SIZE
        return nn.functional.cross_entropy(classifier(x), targets)

    minimize_loss(compute_batch_loss, classifier, iter_learning_rates(_LR, _WARMUP_STEPS, _STEP_COUNT), "adam")
    return extractor


@temporary_seed(0)
def _train_corruption_classifier(data: Data) -> nn.Module:
    """Train an extractor to distinguish real items from three corruptions that imitate a generative model's errors.

    Two replace some or half of the values with another item's, which breaks dependencies. The third is smoothing.
    """
    extractor, to_input = create_feature_extractor(data), create_input_transform(data)
    classifier = nn.Sequential(extractor, nn.Linear(FEATURE_COUNT, 4))
    is_flat = data.schema.modality.is_flat
    is_narrow_table = is_flat and data.shape[0] < 1000
    step_count, batch_size = (_TABULAR_STEP_COUNT, _BATCH_SIZE) if is_narrow_table else (_STEP_COUNT, _BATCH_SIZE // 4)

    def compute_batch_loss() -> torch.Tensor:
        x = as_tensor(data.train[torch.randint(len(data.train), [batch_size]).numpy()])
        other_items, uniform = x.roll(1, 0), torch.rand(x.shape)
        real = to_input(x)
        swapped = [to_input(other_items.where(uniform < fraction, x)) for fraction in (_SWAP_FRACTION, 0.5)]
        if is_flat:
            smoothed = (real + real.roll(1, 0)) / 2
        else:
            neighbor_sum = sum(real.roll(1, axis) + real.roll(-1, axis) for axis in range(2, x.dim()))
            smoothed = (neighbor_sum + real) / (2 * x.dim() - 3)
        targets = torch.arange(4).repeat_interleave(batch_size)
        return nn.functional.cross_entropy(classifier(torch.cat([real, *swapped, smoothed])), targets)

    minimize_loss(compute_batch_loss, classifier, iter_learning_rates(_LR, _WARMUP_STEPS, step_count), "adam")
    return extractor
