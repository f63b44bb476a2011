from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.neighbors import KNeighborsClassifier

import vae
from vae import Settings, Trainer
from vae.errors import CheckpointError, InputError


def test_conditional_model_samples_requested_class_more_accurately_than_unconditional(digits, tmp_path):
    classifier = KNeighborsClassifier(3).fit(digits.train.reshape(-1, 784) / 255, digits.labels["train"])

    def compute_class_accuracy(model):
        samples = torch.cat([model.sample(50, seed=0, label=digit) for digit in range(10)])
        return classifier.score(samples.flatten(1), np.repeat(np.arange(10), 50))

    unconditional, conditional = (vae.train(digits, 6, hidden=128, conditional=value) for value in (False, True))
    with pytest.raises(InputError, match="requires class samplers"):
        unconditional.sample(1, label=7)
    vae.save(conditional, tmp_path / "model")
    assert compute_class_accuracy(vae.load(tmp_path / "model")) == compute_class_accuracy(conditional) > 0.9
    assert compute_class_accuracy(conditional) > compute_class_accuracy(unconditional.fit_class_samplers(digits)) > 0.7
    with pytest.raises(InputError, match="unknown label 'seven'; the classes are 0, 1, 2"):
        conditional.sample(1, label="seven")


def test_conditional_training_resumes_exactly_and_requires_the_same_labels(small_digits, digits, tmp_path):
    with pytest.raises(InputError, match="conditional=True requires labels"):
        Trainer(Settings(conditional=True), small_digits)
    labels = digits.labels["train"][:401].clip(max=8)
    labels[0] = 9  # a class of one image
    data = replace(small_digits, labels={"train": labels}, classes=digits.classes)
    trainer = Trainer(Settings(hidden=32, conditional=True), data)
    trainer.run_epoch(), trainer.save(tmp_path / "state")
    assert Trainer.restore(tmp_path / "state", data).run_epoch().metrics == trainer.run_epoch().metrics
    assert trainer.fitted_model().sample(2, label=9).isfinite().all()
    with pytest.raises(CheckpointError, match="different labels"):
        Trainer.restore(tmp_path / "state", replace(data, labels={"train": labels[::-1].copy()}))
