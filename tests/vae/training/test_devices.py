"""Device handling, tested without a GPU. The `meta` device, whose tensors have no values, simulates one."""

from contextlib import contextmanager

import pytest
import torch
from samples import load_sample_data
from torch import nn
from torch.overrides import TorchFunctionMode

import vae
from vae import Settings, Trainer
from vae.config.likelihoods import LIKELIHOODS
from vae.config.losses import LOSSES
from vae.config.networks import NETWORKS
from vae.config.priors import PRIORS
from vae.data.dataset import Data
from vae.data.modality import MODALITIES
from vae.evaluation.nll import compute_importance_weighted_bound
from vae.evaluation.pca_baseline import compare_with_pca
from vae.evaluation.validation import evaluate_elbo
from vae.plotting import latent_space
from vae.plotting.model_previews import render_reconstructions, render_samples
from vae.support.precision import full_precision
from vae.training import sampler_training


class FakeGpuMode(TorchFunctionMode):
    """Fakes the values that are read from the meta device, and rejects mixed-device operations as CUDA does."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(function, "__name__", "")
        first = args[0] if args else None
        if isinstance(generator := kwargs.get("generator"), MetaGenerator):
            assert torch.device(kwargs.get("device") or getattr(first, "device", "cpu")).type == "meta"
            del kwargs["generator"]
        elif generator is not None:
            assert torch.device(kwargs.get("device") or getattr(first, "device", "cpu")).type == "cpu"
        if isinstance(first, torch.Tensor) and first.is_meta:
            target = args[1] if name == "to" and len(args) > 1 else None
            if name == "cpu" or str(getattr(target, "device", target)) == "cpu":
                return create_fake_values(first)
            if name in ("item", "tolist", "__float__", "__int__", "__bool__"):
                return function(create_fake_values(first) + 1)
        elif name == "copy_" and args[1].is_meta:
            return first.copy_(create_fake_values(args[1]))
        tensors = [value for value in (*args, *kwargs.values()) if isinstance(value, torch.Tensor) and value.dim()]
        if name not in ("to", "copy_", "__getitem__", "_has_compatible_shallow_copy_type"):
            assert len({tensor.device for tensor in tensors}) <= 1, f"{name} mixes devices"
        if name == "_fused_adamw_":  # the meta kernel does not accept a tensor lr
            assert kwargs["lr"].is_meta
            kwargs["lr"] = 1.0
        return function(*args, **kwargs)


def create_fake_values(tensor):
    if tensor.is_floating_point():
        return torch.rand(tensor.shape, dtype=tensor.dtype, generator=FAKE_VALUE_GENERATOR)
    return torch.arange(tensor.numel()).view(tensor.shape).to(tensor.dtype)


FAKE_VALUE_GENERATOR, CpuGenerator = torch.Generator().manual_seed(0), torch.Generator


class MetaGenerator(CpuGenerator):
    device = torch.device("meta")


class GeneratorFactory(type):
    def __call__(cls, device="cpu"):
        return MetaGenerator() if str(device) == "meta" else CpuGenerator()

    def __instancecheck__(cls, instance):
        return isinstance(instance, CpuGenerator)


@pytest.fixture
def fake_gpu(monkeypatch):
    import torch._dynamo  # the meta kernels import it, and it must see the real Generator

    monkeypatch.setattr(torch, "Generator", GeneratorFactory("Generator", (), {}))
    with FakeGpuMode():
        yield


def build_batch_norm_network(shape, z_dim):
    encoder = nn.Sequential(nn.Flatten(), nn.Linear(784, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 2 * z_dim))
    return encoder, nn.Sequential(nn.Linear(z_dim, 784), nn.Unflatten(1, shape))


@pytest.mark.parametrize(
    "settings",
    [
        {"precision": "bfloat16", "binarise": True, "free_bits": 0.1},
        {"network": "conv", "likelihood": "gaussian", "optimizer": "adam"},
        {"network": "mine:build", "precision": "float32"},
        *({"network": name, "augment": "flip+shift"} for name in NETWORKS),
        *({"prior": name} for name in PRIORS),
        *({"likelihood": name} for name, entry in LIKELIHOODS.items() if "pixels" in entry.classes),
        *({"loss": name} for name in LOSSES),
        {"conditional": True, "loss": "mmd", "prior": "mixture"},
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:.*copying from a non-meta parameter")
def test_training_and_inference_do_not_mix_devices(settings, digits, fake_gpu, tmp_path):
    data, network = Data("subset", digits.train[:40], digits.validation[:8]), build_batch_norm_network
    data.labels, data.classes = {"train": digits.labels["train"][:40] % 2}, ["even", "odd"]
    trainer = Trainer(Settings(hidden=8, z_dim=2, batch_size=10, **settings), data, 0, "meta", network)
    trainer.run_epoch()
    trainer.save(tmp_path / "state")
    model = Trainer.restore(tmp_path / "state", data, "meta", network).fitted_model()
    assert model.device.type == "meta" and model.sampler and trainer.history[0].device == "meta"
    compute_importance_weighted_bound(model, data.validation, 3)
    assert model.scores(torch.rand(3, *data.shape)).percentile.is_cpu
    render_samples(model, data.validation), render_reconstructions(model, data.validation)
    traversal = latent_space.Traversal.from_model(model, data.validation[:1], data.validation, 3)
    traversal.save_gif(tmp_path / "traversal.gif")
    assert latent_space.decode_manifold(model, 2).is_cpu
    assert latent_space.decode_interpolation(model, data.train[:2], 3).is_cpu


@pytest.mark.parametrize("modality_name", MODALITIES)
def test_each_modality_trains_without_mixing_devices(modality_name, fake_gpu):
    trainer = Trainer(Settings(hidden=8, z_dim=2, batch_size=200), data := load_sample_data(modality_name), 0, "meta")
    trainer.run_epoch()
    assert trainer.fitted_model().sample(3, seed=0).is_meta
    assert compute_importance_weighted_bound(trainer.model, data.validation, 2)


def test_sampler_trains_and_samples_without_mixing_devices(digits, fake_gpu, monkeypatch):
    data = Data("subset", digits.train[:40], digits.validation[:8])
    model = Trainer(Settings(network="resnet", hidden=8, z_dim=64, augment="flip"), data, 0, "meta").model
    # Meta tensors have no values, so force the selection of a flow with a correction network.
    monkeypatch.setattr(sampler_training, "_compute_validation_loss", lambda flow, _: -bool(flow.correction))
    model, weights, _ = sampler_training.train_sampler(model, data, 2)
    assert all(tensor.is_cpu for tensor in weights.values())
    assert model.sampler.correction and model.sample(3, seed=0).device.type == "meta"
    assert compare_with_pca(model, data).rank == 40


@pytest.mark.parametrize("settings", [{"z_dim": 2}, {"z_dim": 3, "hidden": 100}, {"network": "conv", "hidden": 20}])
def test_parameters_are_16_byte_aligned(settings, small_digits):
    trainer = Trainer(Settings(precision="bfloat16", **settings), small_digits)
    tensors = [*trainer._step.training_model.parameters(), *trainer.model.parameters(), *trainer._step._gradient_views]
    assert {tensor.data_ptr() % 16 for tensor in tensors} == {0}


def test_unsupported_gpu_warns_and_falls_back_to_cpu(small_digits, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    original_ones = torch.ones

    def ones(*size, device="cpu", **kwargs):
        if str(device) == "cuda":
            raise RuntimeError("CUDA error: no kernel image is available for execution on the device")
        return original_ones(*size, device=device, **kwargs)

    monkeypatch.setattr(torch, "ones", ones)
    with pytest.warns(match="cannot use cuda: CUDA error: no kernel image"):
        assert vae.train(small_digits, 1, hidden=8).sample(1).isfinite().all()


@contextmanager
def override_setting(get_value, set_value, value):
    previous_value = get_value()
    set_value(value)
    try:
        yield
        assert get_value() == value
    finally:
        set_value(previous_value)


def override_fp32_precision(value):
    return override_setting(
        lambda: torch.backends.fp32_precision, lambda v: setattr(torch.backends, "fp32_precision", v), value
    )


def override_legacy_matmul_precision(value):
    return override_setting(torch.get_float32_matmul_precision, torch.set_float32_matmul_precision, value)


@pytest.mark.parametrize(
    "reduce_precision",
    [
        lambda: override_fp32_precision("tf32"),
        lambda: override_legacy_matmul_precision("high"),
        lambda: override_legacy_matmul_precision("medium"),
        lambda: torch.autocast("cpu"),
    ],
    ids=["tf32", "high", "medium", "autocast"],
)
def test_validation_uses_float32_regardless_of_global_precision(reduce_precision, small_digits):
    model, observed_precisions = vae.train(small_digits, 1, network="conv", hidden=32), set()
    expected, backends = evaluate_elbo(model, small_digits.validation), torch.backends
    model.module.register_forward_hook(lambda *_: observed_precisions.add(backends.mkldnn.matmul.fp32_precision))
    with reduce_precision():
        vae.train(small_digits, 1, hidden=8)
        assert evaluate_elbo(model, small_digits.validation) == expected
        with full_precision(torch.device("cuda")):
            observed_precisions |= {backends.cuda.matmul.fp32_precision, backends.cudnn.conv.fp32_precision}
    assert observed_precisions <= {"ieee", "none"}


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_full_precision_is_compatible_with_legacy_cudnn_flags(device):
    with full_precision(torch.device(device)), torch.backends.cudnn.flags(enabled=False):
        assert not torch.backends.cudnn.enabled
    assert torch.backends.cudnn.allow_tf32
