import pytest
import torch
from torch import nn

import vae
from vae.errors import InputError
from vae.evaluation.validation import evaluate_elbo


def build_dropout_batch_norm_network(shape, z_dim):
    encoder = nn.Sequential(nn.Flatten(), nn.Dropout(), nn.Linear(784, 2 * z_dim), nn.BatchNorm1d(2 * z_dim))
    return encoder, nn.Sequential(nn.Linear(z_dim, 784), nn.Unflatten(1, shape))


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"binarise": True},
        {"prior": "mixture", "likelihood": "logistic"},
        {"network": build_dropout_batch_norm_network},
    ],
    ids=["default", "binarized", "mixture", "batch norm"],
)
def test_scores_average_to_elbo_and_are_independent_of_batch(settings, small_digits):
    model, x = vae.train(small_digits, 3, z_dim=4, **settings), torch.tensor(small_digits.validation) / 255
    metrics, scores = evaluate_elbo(model, small_digits.validation).metrics, model.scores(x)
    assert float(scores.neg_elbo.mean()) == pytest.approx(metrics["val_neg_elbo"], rel=0.02)
    assert scores.neg_elbo.equal(scores.recon + scores.kl)
    assert scores.percentile.sort().values.equal(torch.arange(100.0))
    model.train()
    torch.testing.assert_close(
        torch.cat([model.score(item) for item in x[:5].split(1)]), scores.neg_elbo[:5], rtol=2e-5, atol=0
    )
    torch.testing.assert_close(
        model.score(torch.cat([x.flip(0)] * 3))[-100:], scores.neg_elbo.flip(0), rtol=2e-5, atol=0
    )
    assert model.encoder.training and model.score(x[:0]).shape == (0,)


def test_calibration_scores_are_saved_and_rank_overexposed_image_last(small_digits, tmp_path):
    vae.save(vae.train(small_digits, 3, hidden=32), tmp_path / "model")
    model, x = vae.load(tmp_path / "model"), torch.tensor(small_digits.validation[:9]) / 255
    assert (model.scores(x * 50 + 1).percentile == 100).all() and (model.score(x * 50) > 0).all()
    with pytest.raises(InputError, match="x must be a float tensor"):
        model.score(x.byte())
