"""The contract of each extension point. The tests are parametrized by the registries, so they cover new entries."""

import copy
import math
from dataclasses import replace
from pkgutil import resolve_name

import pytest
import torch
from models import create_model
from samples import load_sample_data
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import vae
from sweep.spec.parser import parse_spec
from vae import Settings, Trainer
from vae.config.likelihoods import LIKELIHOODS
from vae.config.losses import LOSSES
from vae.config.networks import NETWORKS
from vae.config.priors import PRIORS
from vae.data.modality import MODALITIES
from vae.evaluation.metrics import BETA_LOSS, METRICS, EvaluationContext
from vae.evaluation.sample_distance import SampleDistance
from vae.evaluation.validation import compute_baseline_nll, evaluate_elbo, to_bits_per_dim
from vae.inference.batches import compute_posteriors
from vae.model.posterior import Posterior
from vae.plotting.grids import crop_grid
from vae.plotting.model_previews import render_reconstructions, render_samples
from vae.training.default_selection import select_defaults
from vae.training.feature_extractor import ensure_feature_extractor

PIXEL_LIKELIHOODS = [name for name, entry in LIKELIHOODS.items() if "pixels" in entry.classes]
NAMES_BY_SETTING = {"network": NETWORKS, "likelihood": PIXEL_LIKELIHOODS, "prior": PRIORS, "loss": LOSSES}
COMPONENTS = [
    *({setting: name} for setting, names in NAMES_BY_SETTING.items() for name in names),
    {"augment": "flip+shift"},
]


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


@pytest.mark.parametrize("component", COMPONENTS, ids=str)
def test_component_trains_resumes_exactly_and_loads(component, small_digits, tmp_path):
    trainer = Trainer(Settings(hidden=32, z_dim=3, batch_size=32, precision="bfloat16", **component), small_digits)
    first_loss, *_ = (trainer.run_epoch().metrics["train_loss"] for _ in range(4))
    trainer.save(tmp_path / "state")
    assert Trainer.restore(tmp_path / "state", small_digits).run_epoch().metrics == trainer.run_epoch().metrics
    assert trainer.history[-1].metrics["train_loss"] < first_loss
    vae.save(trainer.fitted_model(), tmp_path / "model")
    assert vae.load(tmp_path / "model").sample(3, seed=0).equal(trainer.model.sample(3, seed=0))


def get_storage_addresses(values):
    return {value.untyped_storage().data_ptr() for value in values if isinstance(value, torch.Tensor)}


class KernelRecorder(TorchDispatchMode):
    """Records each kernel call with its scalar arguments and the addresses of its preallocated tensors."""

    def __init__(self):
        super().__init__()
        self.calls = []
        self.temporary_addresses = set()
        self.results = []  # referenced, so that their addresses are not reused

    def describe_argument(self, value):
        if isinstance(value, list | tuple):
            return [self.describe_argument(element) for element in value]
        if not isinstance(value, torch.Tensor):
            return repr(value)
        address = value.untyped_storage().data_ptr()
        return value.shape, "temporary" if address in self.temporary_addresses else address

    def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
        inputs = tree_leaves([args, kwargs])
        self.calls.append((str(kernel), self.describe_argument(inputs)))
        result = kernel(*args, **(kwargs or {}))
        self.results.append(result)
        self.temporary_addresses |= get_storage_addresses(tree_leaves(result)) - get_storage_addresses(inputs)
        return result


@pytest.mark.parametrize(
    "case", [*COMPONENTS, *MODALITIES, {"optimizer": "adam"}, {"precision": "float32", "free_bits": 1}], ids=str
)
def test_every_training_step_launches_same_kernels_on_same_memory(case, small_digits, monkeypatch):
    """A CUDA graph requires this, although the learning rate, beta, the EMA rate and SOAP's bases change."""
    data, overrides = (load_sample_data(case), {}) if case in list(MODALITIES) else (small_digits, case)
    settings = Settings(hidden=8, z_dim=2, batch_size=8, kl_warmup_epochs=2, warmup_steps=99, **overrides)
    trainer, traces = Trainer(settings, replace(data, train=data.train[:72])), []
    for name in ("compute_gradients", "update_weights"):

        def record_kernels(*args, method=getattr(trainer._step, name)):  # noqa: B008
            with KernelRecorder() as recorder:
                result = method(*args)
            traces.append(recorder.calls)
            return result

        monkeypatch.setattr(trainer._step, name, record_kernels)
    trainer.train_epoch()
    assert len(traces) == 18 and traces[2:] == traces[2:4] * 8  # the first step is never captured
    assert not [kernel for kernel, _ in traces[0] + traces[1] if "local_scalar" in kernel or "linalg" in kernel]


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("shape", [(1, 28, 28), (1, 27, 27), (3, 64, 78), (3, 5, 2), (1, 1, 1), (2, 37), (2, 5, 9, 6)])
def test_network_accepts_any_input_shape_and_returns_output_shape(name, shape):
    output_shape = (2 * shape[0], *shape[1:])
    encoder, decoder = resolve_name(NETWORKS[name].builder_reference)(Settings(hidden=20, z_dim=3), shape, output_shape)
    assert encoder(torch.rand(2, *shape)).shape == (2, 6)
    assert decoder(torch.rand(2, 3)).shape == (2, *output_shape)


@pytest.mark.parametrize("name", PIXEL_LIKELIHOODS)
def test_likelihood_is_normalized_and_samples_mean_and_nll_are_consistent(name):
    model = create_model(Settings(hidden=1, likelihood=name), (1, 1, 1)).eval().requires_grad_(False)
    likelihood, level_count = model.likelihood, 2 if LIKELIHOODS[name].is_binary else 256
    params = likelihood.compute_initial_bias(torch.full((1, 1, 1), 0.4))
    assert params.shape == likelihood.output_shape and float(likelihood.mean(params[None])) == pytest.approx(0.4)
    assert likelihood.output_shape[1:] == model.shape[1:]

    levels = torch.linspace(0, 1, level_count).view(-1, 1, 1, 1)
    nll = likelihood.compute_nll(params.expand(level_count, 1, *params.shape), levels)[:, 0]
    assert float((-nll).exp().sum()) == pytest.approx(1, abs=1e-4)
    assert likelihood.is_discretized == (level_count == 256)
    mean_nll = likelihood.compute_mean_nll(params.expand(level_count, *params.shape), levels)
    assert float(mean_nll) == pytest.approx(nll.mean())

    samples = likelihood.sample(params.expand(50_000, *params.shape), torch.Generator().manual_seed(0))
    frequencies = (samples.flatten() * (level_count - 1)).round().long().bincount(minlength=level_count) / len(samples)
    torch.testing.assert_close(frequencies.cumsum(0), (-nll).exp().cumsum(0), atol=0.01, rtol=0)
    assert math.log2(level_count) < likelihood.max_bits_per_dim <= math.log2(level_count) + 1
    assert to_bits_per_dim(math.log(2), model) == 1


@pytest.mark.parametrize("name", PRIORS)
def test_prior_density_samples_and_kl_are_consistent(name):
    prior = resolve_name(PRIORS[name])(2).requires_grad_(False)
    grid = prior.unstandardize(torch.cartesian_prod(*[torch.linspace(-8, 8, 321)] * 2))
    cell_area = (grid.amax(0) - grid.amin(0)).prod() / 320**2
    masses = prior.log_prob(grid).exp() * cell_area
    assert float(masses.sum()) == pytest.approx(1, abs=1e-3)

    samples = prior.sample(torch.randn(100_000, 2), torch.Generator().manual_seed(0))
    for power in (1, 2):
        torch.testing.assert_close((samples**power).mean(0), masses @ grid**power, atol=0.03, rtol=0.02)

    noise = torch.randn(100_000, 2)
    posterior = Posterior(torch.tensor([1.0, -0.5]).expand_as(noise), torch.tensor([-2.0, 0.3]).expand_as(noise))
    z = posterior.draw(noise)
    monte_carlo_kl = (posterior.log_prob_from_noise(noise) - prior.log_prob(z)).mean()
    assert prior.kl(posterior, z).shape == z.shape
    assert float(prior.kl(posterior, z).sum(1).mean()) == pytest.approx(float(monte_carlo_kl), abs=0.02)


@pytest.mark.parametrize("name", LOSSES)
def test_loss_has_scalar_terms_and_depends_on_every_weight_and_beta(name):
    model = create_model(Settings(hidden=32, z_dim=3, loss=name), (1, 4, 4)).module
    x, noise = torch.rand(64, 1, 4, 4), torch.randn(64, 3)
    compute_loss = resolve_name(LOSSES[name])
    loss, high_beta_loss = (compute_loss(model, x, model.encode(x), noise, torch.tensor(beta)) for beta in (1.0, 9.0))
    assert loss.terms and all(term.shape == () and term.isfinite() for term in (loss.total, *loss.terms.values()))
    assert all(gradient.any() for gradient in torch.autograd.grad(loss.total, list(model.parameters())))
    assert high_beta_loss.total != loss.total


@pytest.fixture(scope="module")
def trained_model(digits):
    return vae.train(digits, 4, hidden=128, binarise=True)


@pytest.fixture(scope="module")
def underfit_model(digits):
    return vae.train(digits, 1, hidden=4, z_dim=1, binarise=True)


@pytest.mark.parametrize("metric", [*METRICS.values(), BETA_LOSS], ids=lambda metric: metric.name)
def test_metric_is_deterministic_and_ranks_better_model_first(metric, digits, trained_model, underfit_model):
    """The factors are two latents of `trained_model`, which is also the only peer."""
    latents = compute_posteriors(trained_model.module, digits.validation).mu
    factors = latents[:, latents.var(0).topk(2).indices].argsort(0).argsort(0).numpy() // 100
    flipped_images = digits.validation[:, :, ::-1].copy()
    data = replace(digits, factors={"validation": factors}, anomalies={"validation": flipped_images})

    def evaluate_metric(model):
        validation_metrics = evaluate_elbo(model, data.validation).metrics
        extractor_path = ensure_feature_extractor(data) if metric.requirement == "features" else None
        context = EvaluationContext(model, data, validation_metrics, extractor_path, peers=[trained_model])
        return (validation_metrics | metric.evaluate(context))[metric.name]

    trained_value, underfit_value = evaluate_metric(trained_model), evaluate_metric(underfit_model)
    assert evaluate_metric(trained_model) == trained_value != underfit_value
    if metric.requirement != "seeds":  # UDR is trivially high for a model with one latent
        assert metric.to_minimization(trained_value) < metric.to_minimization(underfit_value)


@pytest.mark.parametrize("name", MODALITIES)
def test_modality_trains_with_defaults_resumes_exactly_and_renders(name, tmp_path):
    data = load_sample_data(name)
    assert data.kind is MODALITIES[name] and parse_spec({"space": select_defaults(data).space}).space.size > 1
    trainer = Trainer(Settings(hidden=32, batch_size=32, warmup_steps=5), data)
    untrained_model = copy.deepcopy(trainer.model)
    assert not any(trainer.has_diverged(trainer.run_epoch().metrics) for _ in range(20))
    trainer.save(tmp_path / "state")
    assert Trainer.restore(tmp_path / "state", data).run_epoch().metrics == trainer.run_epoch().metrics
    assert trainer.history[-1].metrics["val_neg_elbo"] < compute_baseline_nll(trainer.model, data, data.validation)

    vae.save(trainer.fitted_model(), tmp_path / "model")
    model = vae.load(tmp_path / "model")
    assert model.sample(3, seed=0).equal(trainer.model.sample(3, seed=0))
    distance = SampleDistance(ensure_feature_extractor(data), data, data.train)
    assert distance.floor < distance.evaluate_model(model) < distance.evaluate_model(untrained_model)
    assert render_samples(model, data.validation).height > 50
    reconstructions = render_reconstructions(model, data.train)
    assert 0 < crop_grid(reconstructions, data.kind, data.shape, 4, True).height < reconstructions.height


@pytest.mark.parametrize("name", ["vector", "table", "counts"])
def test_divergence_is_detected_for_flat_modality(name):
    trainer = Trainer(Settings(hidden=32, lr=30, warmup_steps=0), load_sample_data(name))
    assert any(trainer.has_diverged(trainer.run_epoch().metrics) for _ in range(5))
