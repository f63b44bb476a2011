import math
from itertools import product

import numpy as np
import pytest

from vae.evaluation.disentanglement import (
    compute_dci_disentanglement,
    compute_importance_matrix,
    compute_mutual_information_gap,
    compute_pairwise_udr,
)
from vae.support.randomness import temporary_seed

FACTORS = np.array(list(product(range(4), range(4), range(4))) * 8)
NOISE = np.random.default_rng(0).normal(size=(len(FACTORS), 6))


def compute_dci(latents, factors):
    return compute_dci_disentanglement(compute_importance_matrix(latents, factors))


def test_mig_and_dci_are_one_for_permuted_and_scaled_factors():
    latents = np.c_[np.zeros(len(FACTORS)), FACTORS[:, ::-1] * [-3, 0.001, 7]]
    assert compute_mutual_information_gap(latents, FACTORS) == pytest.approx(1)
    assert compute_dci(latents, FACTORS) == pytest.approx(1)


def test_mig_is_normalized_by_factor_entropy():
    factor = FACTORS[:, :1]
    assert compute_mutual_information_gap(np.c_[factor, factor], factor) == 0
    assert compute_mutual_information_gap(np.c_[factor, factor // 2], factor) == pytest.approx(0.5)  # 2 bits - 1 bit
    assert compute_mutual_information_gap(factor // 2, factor) == pytest.approx(0.5)  # 1 bit, and no second latent
    assert compute_mutual_information_gap(factor, FACTORS) == pytest.approx(1 / 3)


def test_dci_is_one_minus_importance_entropy():
    assert compute_dci_disentanglement(np.ones((3, 3))) == pytest.approx(0)
    assert compute_dci_disentanglement(np.array([[1, 1, 0], [0, 0, 1]])) == pytest.approx(1 - 2 / 3 * math.log(2, 3))
    assert compute_dci(FACTORS @ [[16], [4], [1]], FACTORS) == pytest.approx(0)


@pytest.mark.parametrize("latents", [NOISE, np.zeros_like(NOISE)], ids=["noise", "collapsed"])
def test_mig_and_dci_are_near_zero_for_uninformative_latents(latents):
    assert 0 <= compute_mutual_information_gap(latents, FACTORS) < 0.02
    assert 0 <= compute_dci(latents, FACTORS) < 0.05


@pytest.mark.filterwarnings("ignore:failed to JIT")
@pytest.mark.parametrize("mixing", [0.05, 0.25, 1])
def test_mig_and_dci_match_disent_package(mixing):
    from disent.metrics._dci import _compute_dci
    from disent.metrics._mig import _compute_mig

    latents = FACTORS @ (np.eye(3, 6) + mixing * NOISE[:3]) + 0.15 * NOISE
    expected_mig = _compute_mig(latents.T, FACTORS.T)["mig.discrete_score"]
    assert compute_mutual_information_gap(latents, FACTORS) == pytest.approx(expected_mig, abs=1e-9)
    with temporary_seed(0):  # disent's trees use NumPy's global generator
        expected_dci = _compute_dci(latents.T, FACTORS.T, latents.T, FACTORS.T)["dci.disentanglement"]
    assert compute_dci(latents, FACTORS) == pytest.approx(expected_dci, abs=0.07)


def test_pairwise_udr_is_one_only_if_active_latents_match_one_to_one():
    a, b = np.array(list(product(np.linspace(-2, 2, 40), repeat=2))).T
    latents = np.c_[a, b]
    assert compute_pairwise_udr(latents, np.c_[-(b**3), a / 1000, a]) == pytest.approx(1)
    assert compute_pairwise_udr(latents, np.c_[a + b, a - b]) == pytest.approx(0.35, abs=0.01)  # r^2 / 2r, at r = 0.7
    assert compute_pairwise_udr(latents, np.c_[a]) == pytest.approx(2 / 3)
    assert compute_pairwise_udr(latents, np.zeros((len(a), 2))) == 0
