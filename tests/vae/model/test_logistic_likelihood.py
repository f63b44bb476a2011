import pytest
import torch
from scipy import stats

from vae.data.image.transform import PixelTransform
from vae.model.likelihoods.logistic import LogisticLikelihood

LEVELS = torch.arange(256) / 255


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


def create_likelihood(shape, is_eight_bit=True):
    return LogisticLikelihood(shape, PixelTransform.create(is_eight_bit))


def compute_probabilities(likelihood, params, x):
    return (-likelihood.compute_nll(params.expand(len(x), 1, *params.shape), x)).exp()[:, 0]


def test_probabilities_of_all_rgb_colors_sum_to_one():
    likelihood = create_likelihood((3, 1, 1))
    params = torch.tensor([-1.9, 0.3, 2.1, 0, -2, 1, 0.9, -0.4, 1.2]).view(9, 1, 1)
    green_blue = torch.cartesian_prod(LEVELS, LEVELS)
    colors = (torch.cat([red.expand(len(green_blue), 1), green_blue], 1)[..., None, None] for red in LEVELS)
    assert sum(float(compute_probabilities(likelihood, params, x).sum()) for x in colors) == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("log_scale", [-50, -4, 0, 4])
@pytest.mark.parametrize("location", [-3, 0.1, 1.99])
def test_bin_masses_match_scipy_and_gradient_is_finite(location, log_scale):
    likelihood = create_likelihood((1, 1, 1))
    params = torch.tensor([location, log_scale * 1.0]).view(2, 1, 1)
    locations, log_scales, _ = likelihood._split_params(params.requires_grad_())
    distribution = stats.logistic(locations.item(), log_scales.exp().item())
    cdf_at_edges = distribution.cdf((torch.arange(255).numpy() + 0.5) / 255)
    expected = torch.tensor([0, *cdf_at_edges, 1]).diff().float()
    x = LEVELS.view(-1, 1, 1, 1)
    torch.testing.assert_close(compute_probabilities(likelihood, params, x), expected, atol=1e-4, rtol=1e-2)
    assert torch.autograd.grad(likelihood.compute_mean_nll(params.expand(256, 2, 1, 1), x), params)[0].isfinite().all()


def test_float_density_matches_scipy():
    likelihood = create_likelihood((1, 1, 1), is_eight_bit=False)
    params, x = torch.tensor([0.4, -1.0]).view(2, 1, 1), torch.rand(9, 1, 1, 1)
    locations, log_scales, _ = likelihood._split_params(params)
    expected = stats.logistic(locations.item(), log_scales.exp().item()).pdf(x.flatten())
    assert compute_probabilities(likelihood, params, x).tolist() == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("is_eight_bit", [True, False])
def test_mean_nll_passes_gradcheck(is_eight_bit):
    likelihood = create_likelihood((3, 1, 2), is_eight_bit)
    x = torch.tensor([0, 1, 0.2, 0.6, 1, 0.4], dtype=torch.float64).view(1, 3, 1, 2)
    params = torch.randn(1, 9, 1, 2, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda params: likelihood.compute_mean_nll(params, x), params)


def test_channel_coefficients_apply_to_both_samples_and_nll():
    likelihood = create_likelihood((3, 1, 1))
    correlated, independent = (
        torch.tensor([0, 0, 0, -1, -3, -3, coefficient, coefficient, 0.0]).view(9, 1, 1) for coefficient in (1, 0)
    )
    samples = likelihood.sample(correlated.expand(5000, 9, 1, 1), torch.Generator().manual_seed(0))
    assert samples.flatten(1).T.corrcoef().min() > 0.95
    correlated_probabilities = compute_probabilities(likelihood, correlated, samples)
    assert (correlated_probabilities > compute_probabilities(likelihood, independent, samples)).float().mean() > 0.8
