import pytest
import torch
from torch.nn import functional as F

from vae import Settings, Trainer
from vae.evaluation.validation import evaluate_elbo
from vae.training.augmentation import augment_images

IMAGE = torch.arange(2 * 32 * 16.0).view(1, 2, 32, 16)


def collect_augmented_images(augment):
    batch = augment_images(IMAGE.expand(600, -1, -1, -1), augment, torch.Generator().manual_seed(0))
    return {tuple(image.flatten().tolist()) for image in batch}


def test_augment_images_yields_exactly_the_expected_flips_and_shifts():
    padded = F.pad(IMAGE, (1, 1, 2, 2), "reflect")
    shifts = [padded[..., y : y + 32, x : x + 16] for y in range(5) for x in range(3)]
    expected = {"none": [IMAGE], "flip": [IMAGE, IMAGE.flip(3)], "shift": shifts}
    expected["flip+shift"] = shifts + [image.flip(3) for image in shifts]
    for augment, images in expected.items():
        assert collect_augmented_images(augment) == {tuple(image.flatten().tolist()) for image in images}


def test_augment_images_keeps_single_pixel_images():
    assert augment_images(torch.ones(9, 1, 1, 1), "flip+shift", torch.Generator()).all()


def test_augmentation_is_reproducible_and_applies_only_to_training(small_digits):
    unaugmented, first, second = (
        Trainer(Settings(hidden=16, augment=augment), small_digits) for augment in ("none", "flip", "flip")
    )
    initial_metrics = [evaluate_elbo(trainer.model, small_digits.validation) for trainer in (unaugmented, first)]
    assert initial_metrics[0] == initial_metrics[1]
    assert first.train_epoch() == second.train_epoch() != pytest.approx(unaugmented.train_epoch())
