"""The sampler for high-dimensional latents: a fitted Gaussian, with an optional flow matching correction.

The flow transports noise at time 0 to latents at time 1 (Lipman et al. 2023, arXiv:2210.02747). The velocity field of
the Gaussian has a closed form, so a small network only has to learn the residual.
"""

from dataclasses import dataclass, fields

import torch
from torch import Tensor

from vae.config.resnet_layout import GridShape
from vae.model.posterior import Posterior
from vae.samplers.flow_correction import FlowCorrection, create_flow_correction
from vae.samplers.ppca import ProbabilisticPca
from vae.support.threads import single_thread

_MAX_RANK, _MIN_POINTS_PER_COMPONENT = 512, 4
_MIDPOINT_STEP_COUNT = 5
_CORRECTION_PREFIX = "correction."


@dataclass(frozen=True)
class FlowSampler:
    """A low-rank Gaussian over the latents, and an optional network that corrects its velocity field.

    In the methods, `offsets` (N, z_dim) are points on a path, relative to the Gaussian's mean, and `time` is (N, 1).
    """

    gaussian: ProbabilisticPca
    correction: FlowCorrection | None = None

    @staticmethod
    def fit(posterior: Posterior) -> "FlowSampler":
        """Fit the Gaussian to one sample of each posterior. The result has no correction network."""
        latents = posterior.draw(torch.randn(posterior.mu.shape, generator=torch.Generator().manual_seed(0)))
        rank = max(1, min(_MAX_RANK, len(latents) // _MIN_POINTS_PER_COMPONENT))
        with single_thread():
            return FlowSampler(ProbabilisticPca.fit(latents, rank, min_variance=1e-6))

    @staticmethod
    def from_tensors(tensors: dict[str, Tensor], grid: GridShape) -> "FlowSampler":
        """Restore a sampler from the output of `to_tensors` and the model's latent grid."""
        gaussian = ProbabilisticPca(**{field.name: tensors[field.name] for field in fields(ProbabilisticPca)})
        weights = {
            name.removeprefix(_CORRECTION_PREFIX): tensor
            for name, tensor in tensors.items()
            if name.startswith(_CORRECTION_PREFIX)
        }
        return FlowSampler(gaussian, create_flow_correction(len(gaussian.mean), grid, weights) if weights else None)

    def to_tensors(self) -> dict[str, Tensor]:
        """Return the CPU tensors that a checkpoint stores, by name."""
        weights = self.correction.state_dict(prefix=_CORRECTION_PREFIX) if self.correction else {}
        return {name: tensor.cpu().contiguous() for name, tensor in (vars(self.gaussian) | weights).items()}

    def to(self, device: torch.device) -> "FlowSampler":
        """Return the sampler on `device`. The correction network is moved in place."""
        return FlowSampler(self.gaussian.to(device), self.correction and self.correction.to(device))

    def compute_loss(self, latents: Tensor, noise: Tensor, time: Tensor) -> Tensor:
        """Return the flow matching loss: the velocity's mean squared error on linear paths from noise to latents."""
        targets = latents - self.gaussian.mean
        offsets = noise.lerp(targets, time)
        velocity = self._compute_gaussian_velocity(offsets, time)
        if self.correction:
            velocity = velocity + self.correction(offsets, velocity, time)
        return (velocity - (targets - noise)).square().mean()

    def sample_latents(self, z: Tensor, noise: Tensor, generator: torch.Generator | None) -> Tensor:
        """Return latents that replace the prior samples `z`, from at least `len(z)` rows of standard normal `noise`."""
        return self.to(z.device)._integrate_flow(noise[: len(z)].to(z.device))

    def _integrate_flow(self, whitened: Tensor) -> Tensor:
        """Integrate from time 0 to 1 with the midpoint method, and return the latents.

        The Gaussian's velocity is zero in whitened coordinates. Only the correction remains, so few steps suffice.
        """
        step_size = 1 / _MIDPOINT_STEP_COUNT
        for step in range(_MIDPOINT_STEP_COUNT if self.correction else 0):
            time = whitened.new_full((len(whitened), 1), step * step_size)
            midpoint = whitened + step_size / 2 * self._compute_whitened_velocity(whitened, time)
            whitened = whitened + step_size * self._compute_whitened_velocity(midpoint, time + step_size / 2)
        return self.gaussian.mean + self.gaussian.scale_by_variance(whitened, torch.sqrt)

    def _compute_whitened_velocity(self, whitened: Tensor, time: Tensor) -> Tensor:
        assert self.correction
        scale_by_variance = self.gaussian.scale_by_variance
        offsets = scale_by_variance(whitened, lambda variance: _compute_path_variance(time, variance).sqrt())
        residual_velocity = self.correction(offsets, self._compute_gaussian_velocity(offsets, time), time)
        return scale_by_variance(residual_velocity, lambda variance: _compute_path_variance(time, variance).rsqrt())

    def _compute_gaussian_velocity(self, offsets: Tensor, time: Tensor) -> Tensor:
        return self.gaussian.scale_by_variance(
            offsets, lambda variance: (time * variance - (1 - time)) / _compute_path_variance(time, variance)
        )


def _compute_path_variance(time: Tensor, target_variance: Tensor) -> Tensor:
    """Return the variance of `time * target + (1 - time) * noise`, for standard normal noise."""
    return time**2 * target_variance + (1 - time) ** 2
