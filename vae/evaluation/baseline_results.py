"""The results of comparing a model with a baseline. They can be loaded and formatted without importing torch.

The field names are keys in the sweep database and in the JSON status.
"""

from dataclasses import dataclass

from vae.evaluation.metrics import format_metric


@dataclass(frozen=True)
class BaselineComparison:
    """The validation scores of a model and of probabilistic PCA with the same number of latents."""

    rank: int
    """The number of PCA components: the model's `z_dim`, unless the data has fewer items or dimensions."""
    nats: float
    """The model's -ELBO."""
    psnr: float | None = None
    """The PSNR of the model's reconstructions, in dB. None for flat data."""
    pca_psnr: float | None = None
    """The PSNR of PCA's reconstructions, in dB. None for flat data."""
    pca_nats: float | None = None
    """PCA's exact NLL. None for discrete data, a Bernoulli likelihood, or too few training items."""
    blind_nats: float | None = None
    """The NLL of a model with independent columns. It replaces `pca_nats` for tables and counts."""
    aims_at_nats: bool = True
    """Whether the objective is measured in nats. If not, a -ELBO above `blind_nats` causes no warning."""
    purpose: str | None = None
    """The label of the sweep's downstream objective, if it can also be evaluated for PCA."""
    score: float | None = None
    """The model's value of that objective. Higher is better."""
    pca_score: float | None = None
    """PCA's value of that objective."""

    @property
    def warning(self) -> str:
        """A sentence that names the metrics in which the model does not beat the baseline, or an empty string.

        If there is a downstream objective, only that is compared.
        """
        if self.score is not None and self.pca_score is not None:
            return f"The best trial does not beat PCA in {self.purpose}." if self.score <= self.pca_score else ""
        if self.aims_at_nats and self.blind_nats is not None and self.nats >= self.blind_nats:
            return "The best trial does not beat independent columns in likelihood."
        worse_metrics = []
        if self.psnr is not None and self.psnr <= (self.pca_psnr or 0):
            worse_metrics.append("reconstruction")
        if self.pca_nats is not None and self.nats >= self.pca_nats:
            worse_metrics.append("likelihood")
        return f"The best trial does not beat PCA in {' or '.join(worse_metrics)}." if worse_metrics else ""

    def __str__(self) -> str:
        pca_comparisons = []
        if self.purpose:
            pca_comparisons.append(f"{self.purpose} {format_metric(self.score)} vs. {format_metric(self.pca_score)}")
        if self.psnr is not None:
            pca_comparisons.append(f"PSNR {self.psnr:.2f} dB vs. {self.pca_psnr:.2f}")
        if self.pca_nats is not None:
            pca_comparisons.append(f"-ELBO {self.nats:.2f} vs. {self.pca_nats:.2f}")
        sentences = []
        if pca_comparisons:
            sentences.append(f"Model vs. probabilistic PCA with z_dim {self.rank}: {', '.join(pca_comparisons)}.")
        if self.blind_nats is not None:
            sentences.append(f"Model vs. independent columns: -ELBO {self.nats:.2f} vs. {self.blind_nats:.2f}.")
        if self.warning:
            sentences.append(self.warning)
        return " ".join(sentences)


@dataclass(frozen=True)
class DistanceToClosestRecord:
    """The distance to the closest training row (DCR), for generated rows and for held-out rows."""

    distance: float
    """The median DCR of generated rows: a Euclidean distance between encoder inputs."""
    held_out_distance: float
    """The median DCR of held-out rows."""
    copies: float
    """The fraction of generated rows that duplicate a training row."""
    held_out_copies: float
    """The fraction of held-out rows that duplicate a training row."""
    compared_with: int
    """The number of training rows that were searched."""

    def __str__(self) -> str:
        return (
            f"Median distance to the closest of {self.compared_with:,} training rows: {self.distance:.3g} for "
            f"generated rows and {self.held_out_distance:.3g} for held-out rows; {self.copies:.1%} and "
            f"{self.held_out_copies:.1%} are exact duplicates. This is no guarantee of privacy."
        )
