import math
import subprocess
import sys

import pytest
import torch
from models import create_model
from torch.distributions import Normal, kl_divergence
from torch.nn import functional as F

from vae import Settings
from vae.config.networks import NETWORKS
from vae.errors import InputError
from vae.model.autoencoder import LOGVAR_BOUNDS
from vae.model.likelihoods.bernoulli import compute_binary_cross_entropy
from vae.model.posterior import Posterior

MNIST_SHAPE = (1, 28, 28)


def count_parameters(settings, shape=MNIST_SHAPE):
    return sum(parameter.numel() for parameter in create_model(settings, shape).parameters())


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


def test_reference_networks_have_expected_parameter_counts():
    assert count_parameters(Settings(hidden=256, z_dim=16)) == 546_608
    assert count_parameters(Settings(network="conv", z_dim=2)) == 550_629


@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize(("hidden", "z_dim", "depth"), [(64, 2, 1), (256, 16, 2), (1024, 128, 4)])
def test_parameter_count_estimate_is_within_ten_percent(network, hidden, z_dim, depth):
    settings = Settings(network=network, hidden=hidden, z_dim=z_dim, depth=depth)
    assert NETWORKS[network].estimate_parameter_count(settings, MNIST_SHAPE) == pytest.approx(
        count_parameters(settings), rel=0.1
    )


@pytest.mark.parametrize("network", NETWORKS)
def test_widen_keeps_latents_full_rank_in_narrow_network(network):
    def compute_latent_rank(**settings):
        model = create_model(Settings(network=network, z_dim=128, **{"hidden": 32} | settings), (3, 16, 16)).double()
        means = model.encode(torch.randn(1000, 3, 16, 16).double()).mu
        return int(torch.linalg.matrix_rank(means - means.mean(0)))

    assert compute_latent_rank() >= 126  # a LayerNorm and a dead ReLU each reduce the rank by one
    assert compute_latent_rank(widen=False, hidden=16) <= 64


@pytest.mark.parametrize(
    ("shape", "settings", "expected_grid"),
    [
        ((3, 32, 32), {"z_dim": 512}, (8, 8)),
        ((3, 32, 32), {"z_dim": 100}, (4, 4)),
        ((3, 32, 32), {"z_dim": 32}, (1, 1)),
        ((3, 32, 32), {"z_dim": 32, "latents": "grid"}, (2, 2)),
        ((3, 32, 32), {"z_dim": 256, "latents": "vector"}, (1, 1)),
        ((1, 105, 50), {"z_dim": 400}, (14, 7)),
        ((3, 256, 256), {"z_dim": 4096}, (32, 32)),
    ],
    ids=str,
)
def test_resnet_selects_finest_latent_grid_for_z_dim(shape, settings, expected_grid):
    model = create_model(Settings(network="resnet", hidden=16, **settings), shape)
    assert model.grid == expected_grid and model.reconstruct(torch.rand(1, *shape)).shape == (1, *shape)
    assert model.sample(model.eval_batch_size + 1).shape == (model.eval_batch_size + 1, *shape)


def test_grid_latent_affects_only_its_patch_at_initialization():
    model = create_model(Settings(network="resnet", z_dim=256), (3, 32, 32))
    z = torch.zeros(2, 4, 8, 8)
    z[1, 2, 0, 7] = 1
    before, after = model.decode(z.flatten(1))
    assert (before != after).any(0).nonzero().tolist() == [[y, x] for y in range(4) for x in range(28, 32)]


@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize("shape", [MNIST_SHAPE, (1, 27, 27), (3, 64, 78), (3, 5, 2), (1, 1, 1)])
def test_model_preserves_image_shape(network, shape):
    model = create_model(Settings(network=network, hidden=20, z_dim=3), shape)
    mu, logvar = model.encode(torch.rand(1, *shape))
    assert mu.shape == logvar.shape == (1, 3)
    assert model.decode(mu).shape == (1, *shape)
    samples = model.sample(300)
    assert samples.shape == (300, *shape)
    assert samples.min() >= 0 and samples.max() <= 1


@pytest.mark.parametrize("images", [torch.rand(2, 784), torch.rand(1, 28, 28), torch.zeros(2, *MNIST_SHAPE).byte()])
def test_encode_rejects_wrong_shape_or_dtype(images):
    with pytest.raises(InputError, match=r"\(N, 1, 28, 28\)"):
        create_model(Settings(hidden=8), MNIST_SHAPE).encode(images)


def test_logvar_is_bounded():
    _, logvar = create_model(Settings(hidden=32), MNIST_SHAPE).encode(torch.randn(50, *MNIST_SHAPE) * 1e6)
    assert (logvar.min(), logvar.max()) == LOGVAR_BOUNDS


def test_elbo_terms_match_reference_implementation():
    model, x, noise = (
        create_model(Settings(hidden=32, z_dim=4), MNIST_SHAPE),
        torch.rand(7, *MNIST_SHAPE),
        torch.randn(7, 4),
    )
    mu, logvar = model.encode(x)
    posterior = Normal(mu, (logvar / 2).exp())
    recon, kl, _ = model(x, noise)
    pixels = model.decode(mu + posterior.stddev * noise)
    torch.testing.assert_close(recon, F.binary_cross_entropy(pixels, x, reduction="sum") / 7)
    torch.testing.assert_close(kl, kl_divergence(posterior, Normal(0, 1)).mean(0))


def test_kl_matches_torch_distributions():
    mu, logvar = torch.randn(2, 9, 5).double() * 3
    expected = kl_divergence(Normal(mu, (logvar / 2).exp()), Normal(0, 1)).mean(0)
    torch.testing.assert_close(
        create_model(Settings(z_dim=5), MNIST_SHAPE).prior.kl(Posterior(mu, logvar), mu).mean(0), expected
    )


@pytest.mark.parametrize("scale", [0, 1, 30, 1e4])
@pytest.mark.parametrize("shape", [(64, 784), (3, 7)])
def test_cross_entropy_matches_pytorch_at_any_scale(scale, shape):
    logits, pixels = torch.randn(shape) * scale, torch.rand(shape)
    expected = F.binary_cross_entropy_with_logits(logits.double(), pixels.double(), reduction="sum") / shape[0]
    assert math.isclose(compute_binary_cross_entropy(logits, pixels), expected, rel_tol=1e-5)


@pytest.mark.parametrize("network", ["mlp", "conv"])
def test_gradients_pass_gradcheck(network):
    model = create_model(Settings(network=network, hidden=8, z_dim=2), (1, 3, 3)).double()
    x, noise = torch.rand(3, 1, 3, 3).double(), torch.randn(3, 2).double()
    names, weights = zip(*model.named_parameters(), strict=True)

    def compute_elbo_terms(*weights):
        return torch.func.functional_call(model, dict(zip(names, weights, strict=True)), (x, noise))[:2]

    assert torch.autograd.gradcheck(
        compute_elbo_terms, [weight.detach().contiguous().requires_grad_() for weight in weights]
    )


def test_seeded_samples_share_prefix_across_counts():
    model = create_model(Settings(hidden=8, z_dim=3), MNIST_SHAPE)
    short_batch, long_batch = (model.sample(count, seed=1) for count in (3, 600))
    assert len(long_batch) == 600
    torch.testing.assert_close(short_batch, long_batch[:3])


def test_vae_does_not_import_sweep_dependencies():
    code = (
        "import importlib, pkgutil, sys, vae\n"
        "[importlib.import_module(module.name) for module in pkgutil.walk_packages(vae.__path__, 'vae.')]\n"
        "forbidden = {'sweep', 'ray', 'optuna', 'mlflow', 'torchvision'}\n"
        "print(forbidden & set(sys.modules), 'vae.training.trainer' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set() True\n"


@pytest.mark.parametrize("settings", [{"z_dim": 0}, {"lr": "fast"}, {"widht": 3}, {"network": "resnet!"}], ids=str)
def test_invalid_setting_raises_input_error_with_its_name(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        Settings(**settings)
