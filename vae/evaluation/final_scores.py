"""The test set metrics of a sweep's best trial."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal

from vae.data.dataset import ANNOTATION_FIELDS, Data
from vae.evaluation.importance_samples import resolve_test_sample_count
from vae.evaluation.metrics import NEG_ELBO, EvaluationContext, Metric, has_true_likelihood
from vae.evaluation.nll import compute_importance_weighted_bound
from vae.evaluation.sample_distance import SampleDistance
from vae.evaluation.validation import evaluate_elbo, to_bits_per_dim
from vae.inference.trained_model import Vae


def compute_test_metrics(
    model: Vae, data: Data, extractor_path: Path, sample_count: int | Literal["auto"] = "auto"
) -> dict[str, float]:
    """Compute the -ELBO, the importance-weighted bound and the sample distance on the test set.

    Args:
        model: The trained model.
        data: Data with a test split.
        extractor_path: The weights of the feature extractor for the sample distance.
        sample_count: The number of importance samples per item.

    Returns:
        The values by metric name. The bound is `test_nll` if it estimates an NLL, and otherwise `test_iw_bound`.
    """
    assert data.test is not None
    bound = compute_importance_weighted_bound(model, data.test, resolve_test_sample_count(sample_count, data.test.size))
    distance = SampleDistance(extractor_path, data, data.test)
    metrics = {
        "test_neg_elbo": evaluate_elbo(model, data.test).metrics[NEG_ELBO.name],
        "test_nll" if has_true_likelihood(model.settings, data) else "test_iw_bound": bound,
        "test_sample_distance": distance.evaluate_model(model),
        "test_sample_floor": distance.floor,
    }
    if model.likelihood.is_discretized:
        metrics["test_bits_per_dim"] = to_bits_per_dim(bound, model)
    return metrics


def compute_downstream_test_metrics(
    model: Vae, peers: Sequence[Vae], data: Data, metrics: Iterable[Metric]
) -> dict[str, float]:
    """Evaluate the built-in downstream `metrics` on the test set, except those whose annotations it lacks."""

    def has_test_annotations(metric: Metric) -> bool:
        return metric.requirement not in ANNOTATION_FIELDS or "test" in getattr(data, str(metric.requirement))

    context = EvaluationContext(model, data.tested(), {}, peers=peers)
    return {
        metric.test_name: metric.evaluate(context)[metric.name]
        for metric in metrics
        if metric.test_name and has_test_annotations(metric)
    }
