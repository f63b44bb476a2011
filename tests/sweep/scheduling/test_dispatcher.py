"""The dispatcher with ASHA, the search and the sweep database, using fake training."""

import math
import re
from collections import Counter
from statistics import median

import pytest
from simulation import BETA_SPACE, fake_quadratic_epoch, simulate_sweep

from sweep.search.confirmation import Estimate, compute_confirmation
from sweep.search.leaderboard import Leaderboard
from sweep.worker.job import TrialReport
from vae.errors import InputError, VaeError
from vae.evaluation.metrics import BETA_LOSS, METRICS, NEG_ELBO, RECON
from vae.training.epoch import Epoch


def compute_beta_error(trials):
    """Return the median log distance of the trials' betas from the optimum, beta=3."""
    return median(abs(math.log(trial.params["beta"] / 3)) for trial in trials)


def summarize_trials(trials):
    return [(trial.params, trial.state, [epoch.metrics for epoch in trial.epochs]) for trial in trials]


@pytest.mark.parametrize("cores", [1, 2, 8])
@pytest.mark.parametrize("trial_count", [1, 2, 5, 24])
def test_first_rung_promotes_top_trials_and_best_trial_completes(create_dispatcher, cores, trial_count):
    dispatcher = create_dispatcher(cores, trials=trial_count, search="random")
    trials = simulate_sweep(dispatcher)
    assert len(trials) == trial_count
    assert {(trial.search_epoch_count, trial.state) for trial in trials} <= {
        (27, "completed"),
        *((n, "stopped") for n in (1, 3, 9)),
    }
    assert all(
        trial.search_epoch_count > 1
        for trial in sorted(trials, key=lambda trial: trial.get_best_score(NEG_ELBO, 1))[: max(1, trial_count // 3)]
    )
    best_trial = min(trials, key=lambda trial: abs(math.log(trial.params["beta"] / 3)))
    assert (Leaderboard(dispatcher.sweep, trials).best, best_trial.state) == (best_trial, "completed")
    assert sum(trial.search_epoch_count for trial in trials) <= 27 + 5 * (trial_count - 1)


def test_only_incumbent_is_promoted_during_startup_then_promotion_is_asynchronous(create_dispatcher):
    dispatcher = create_dispatcher(trials=100)
    trials = simulate_sweep(dispatcher, max_report_count=26 + 26)
    assert sorted(trial.search_epoch_count for trial in trials) == [1] * 25 + [27]
    assert max(trials, key=lambda trial: trial.search_epoch_count) == min(
        trials[:5], key=lambda trial: trial.get_best_score(NEG_ELBO, 1)
    )
    trials = simulate_sweep(dispatcher, max_report_count=70)
    assert len(trials) < 70 and sum(trial.search_epoch_count > 1 for trial in trials) > 8


def create_fake_epoch_from_curves(curves):
    """Return a fake epoch function in which trial N scores `curves[N - 1](epoch)`. Later trials use the last curve."""

    def fake_epoch(job, epoch):
        score = curves[min(int(job.trial_id), len(curves)) - 1](epoch)
        return TrialReport([Epoch({"val_neg_elbo": score}, 0, "cpu", "float32", 1)])

    return fake_epoch


@pytest.mark.parametrize(
    ("second_curve", "expected_epochs"), [(lambda epoch: 101 + 50 / epoch, 9), (lambda epoch: 97 + 80 / epoch, 27)]
)
def test_trial_behind_incumbent_is_promoted_only_if_gap_is_closing(create_dispatcher, second_curve, expected_epochs):
    curves = [lambda epoch: 100 + 50 / epoch, second_curve, lambda epoch: 200 + 50 / epoch]
    assert (
        simulate_sweep(create_dispatcher(trials=18, asha={"grace_epochs": 9}), create_fake_epoch_from_curves(curves))[
            1
        ].search_epoch_count
        == expected_epochs
    )
    early = simulate_sweep(
        create_dispatcher(name="early", trials=18, asha={"grace_epochs": 3}), create_fake_epoch_from_curves(curves)
    )
    assert early[1].search_epoch_count > 3  # a trend is not measured from the first epoch


@pytest.mark.parametrize(("asha", "expected_epochs"), [({}, 18), (False, 40)])
def test_plateaued_trial_is_stopped(create_dispatcher, asha, expected_epochs):
    dispatcher = create_dispatcher(trials=1, epochs=40, asha=asha)
    (trial,) = simulate_sweep(dispatcher, create_fake_epoch_from_curves([lambda epoch: abs(epoch - 10)]))
    assert trial.search_epoch_count == expected_epochs and dispatcher.sweep.is_complete()


def test_patience_ends_search_and_larger_patience_resumes_it(create_dispatcher):
    fake_epoch = create_fake_epoch_from_curves(
        [lambda epoch, offset=offset: offset + 9 / epoch for offset in (3, 2, 4, 1, 5)]
    )
    for patience in (3, 3, 6):
        dispatcher = create_dispatcher(trials=50, patience=patience)
        trials = simulate_sweep(dispatcher, fake_epoch)
        assert (len(trials), trials[3].state) == (4 + patience, "completed")
        assert dispatcher.sweep.is_complete() and dispatcher.sweep.name == "sweep"


def test_without_asha_every_trial_trains_all_epochs(create_dispatcher):
    assert [
        trial.search_epoch_count for trial in simulate_sweep(create_dispatcher(2, trials=3, epochs=5, asha=False))
    ] == [5, 5, 5]


@pytest.mark.parametrize(("overrides", "rungs"), [({}, (9, 27)), ({"batch_size": 30}, (1, 3, 9, 27))])
def test_first_rung_is_after_about_100_steps(create_dispatcher, overrides, rungs):
    assert create_dispatcher(asha=True, space=BETA_SPACE | overrides).plan.asha.rungs == rungs


@pytest.mark.parametrize("cores", [1, 4])
def test_early_rung_stops_weak_trials_except_initial_design(create_dispatcher, cores):
    offsets = [5, 9, 8, 7, 6, 9.5, 1, 7.5, 4]
    trials = simulate_sweep(
        create_dispatcher(cores, asha=True, trials=9),
        create_fake_epoch_from_curves([lambda epoch, offset=offset: offset + 9 / epoch for offset in offsets]),
    )
    assert [min(trial.search_epoch_count, 9) for trial in trials] == [9, 9, 9, 9, 9, 3, 9, 3, 9] and trials[
        6
    ].search_epoch_count == 27
    assert [trial.state for trial in trials].count("paused") == 0


@pytest.mark.parametrize(
    "spec_keys",
    [
        {"asha": {"grace_epochs": 9}},
        {"space": BETA_SPACE | {"kl_warmup_epochs": 2}},
        {"objective": "nll"},
        {"epochs": 9},
    ],
    ids=str,
)
def test_early_rung_is_omitted_if_early_scores_are_misleading_or_expensive(create_dispatcher, spec_keys):
    assert not create_dispatcher(
        **{"asha": True, "space": BETA_SPACE | {"binarise": True}} | spec_keys
    ).plan.asha.early_rung


def test_first_rung_fits_short_sweep_and_is_kept_when_epochs_grow(create_dispatcher):
    assert create_dispatcher(asha=True, epochs=9).plan.asha.rungs == (3, 9)
    assert create_dispatcher(asha=True, epochs=30).plan.asha.rungs == (3, 9, 27, 30)


@pytest.mark.parametrize("search", ["tpe", "random", "grid"])
def test_finite_space_is_exhausted_without_duplicates(create_dispatcher, search):
    space = {"beta": {"low": 0.1, "high": 0.4, "step": 0.1}, "z_dim": {"low": 1, "high": 3, "log": True}}
    trials = simulate_sweep(
        create_dispatcher(3, trials=50, epochs=3, search=search, space=space | {"network": ["mlp", "conv"]})
    )
    point_counts = Counter((trial.params["beta"], trial.params["z_dim"], trial.params["network"]) for trial in trials)
    assert point_counts == {
        (beta, z, network): 1 for beta in (0.1, 0.2, 0.3, 0.4) for z in (1, 2, 3) for network in ("mlp", "conv")
    }


def test_tpe_starts_at_defaults_and_learns_from_stopped_trials(create_dispatcher):
    tpe_trials, random_trials = (
        simulate_sweep(create_dispatcher(trials=40, search=search)) for search in ("tpe", "random")
    )
    assert tpe_trials[0].params["beta"] == 1
    assert compute_beta_error(tpe_trials[-15:]) < compute_beta_error(random_trials[-15:]) / 2


def test_initial_design_varies_one_choice_at_a_time(create_dispatcher):
    trials = simulate_sweep(
        create_dispatcher(trials=4, space=BETA_SPACE | {"z_dim": [2, 8, 16, 32, 64], "hidden": [64, 256]})
    )
    points = [(trial.params["beta"], trial.params["z_dim"], trial.params["hidden"]) for trial in trials]
    assert points == [(1, 16, 256), (1, 32, 256), (1, 8, 256), (1, 16, 64)]


def test_search_avoids_diverged_settings_and_never_selects_them(create_dispatcher):
    def fake_epoch_diverging_at_large_beta(job, epoch):
        if job.params["beta"] <= 1:
            return TrialReport([Epoch({"val_neg_elbo": 100 + int(job.trial_id) % 5}, 0, "cpu", "float32", 1)])
        return TrialReport([Epoch({"val_neg_elbo": 1}, 0, "cpu", "float32", 1)], "diverged", "NaN loss")

    dispatcher = create_dispatcher(trials=50)
    trials = simulate_sweep(dispatcher, fake_epoch_diverging_at_large_beta)
    assert sum(trial.state == "diverged" for trial in trials[-30:]) <= 6
    assert Leaderboard(dispatcher.sweep, trials).best.params["beta"] <= 1


@pytest.mark.parametrize("report_count", [1, 7, 30, 55])
def test_interrupted_single_slot_sweep_matches_uninterrupted(create_dispatcher, report_count):
    uninterrupted = simulate_sweep(create_dispatcher(name="uninterrupted", trials=14))
    simulate_sweep(create_dispatcher(trials=14), max_report_count=report_count)
    assert summarize_trials(simulate_sweep(create_dispatcher(trials=14))) == summarize_trials(uninterrupted)


def test_larger_trials_and_epochs_extend_sweep(create_dispatcher):
    before = simulate_sweep(create_dispatcher(2, trials=6, epochs=5))
    after = simulate_sweep(create_dispatcher(2, trials=12, epochs=20))
    assert len({trial.params["beta"] for trial in after}) == 12
    assert all(new.epochs[: len(old.epochs)] == old.epochs for old, new in zip(before, after, strict=False))
    assert all(new.search_epoch_count >= 9 for old, new in zip(before, after, strict=False) if old.state == "completed")
    assert {trial.search_epoch_count for trial in after if trial.state == "completed"} == {20}


def test_each_run_makes_progress_with_zero_time_limit(create_dispatcher):
    epochs = [
        sum(trial.search_epoch_count for trial in simulate_sweep(create_dispatcher(time_limit="0s"))) for _ in range(3)
    ]
    assert epochs == [1, 2, 3]


def test_epochs_added_by_resume_do_not_affect_search(create_dispatcher):
    expected = simulate_sweep(create_dispatcher(name="plain", trials=10)) and simulate_sweep(
        create_dispatcher(name="plain", trials=20)
    )
    dispatcher = create_dispatcher(trials=10)
    worst = Leaderboard(dispatcher.sweep, simulate_sweep(dispatcher)).trials[-1]
    worst.epochs.append(Epoch({"val_neg_elbo": 1}, 0, "cpu", "float32", 1))
    dispatcher.sweep.database.save_trials(worst)
    trials = simulate_sweep(create_dispatcher(trials=20))
    assert [(trial.params, trial.search_epoch_count) for trial in trials] == [
        (trial.params, trial.search_epoch_count) for trial in expected
    ]


def test_changed_spec_creates_new_sweep_and_reopens_it(create_dispatcher):
    names = [
        create_dispatcher(**change).sweep.name for change in ({}, {"seed": 1}, {"trials": 5}, {"seed": 2}, {"seed": 1})
    ]
    assert names == ["sweep", "sweep-2", "sweep", "sweep-3", "sweep-2"]


def test_warm_start_begins_at_old_best_and_uses_only_comparable_trials(create_dispatcher):
    old = create_dispatcher(name="old", trials=20)
    trials = simulate_sweep(old)
    spec_keys = {"trials": 8, "space": {"beta": {"low": 0.1, "high": 200, "log": True}}}
    new = create_dispatcher(**spec_keys, **{"from": "old"})
    assert len(new.plan.warm_start_trials) == sum(trial.params["beta"] >= 0.1 for trial in trials)
    warm_started, cold_started = simulate_sweep(new), simulate_sweep(create_dispatcher(**spec_keys))
    assert warm_started[0].params == Leaderboard(old.sweep, trials).best.params
    assert compute_beta_error(warm_started[1:]) < 0.75 * compute_beta_error(cold_started[1:])
    assert create_dispatcher(space=BETA_SPACE | {"z_dim": 3}, **{"from": "old"}).plan.warm_start_trials == []


@pytest.mark.parametrize(("death_count", "expected_state"), [(2, "completed"), (3, "failed")])
def test_worker_death_is_retried_twice_then_requires_retry_failed(create_dispatcher, death_count, expected_state):
    failures = iter([None, *["worker died"] * death_count])

    def fake_epoch(job, epoch):
        return (
            TrialReport([], failure, "died") if (failure := next(failures, None)) else fake_quadratic_epoch(job, epoch)
        )

    assert simulate_sweep(create_dispatcher(trials=1, asha=False), fake_epoch)[0].state == expected_state
    assert simulate_sweep(create_dispatcher(trials=1, asha=False))[0].state == expected_state
    assert simulate_sweep(create_dispatcher(trials=1, asha=False, retry_failed=True))[0].state == "completed"


def test_identical_initial_failures_abort_sweep_and_next_run_retries_them(create_dispatcher):
    with pytest.raises(VaeError, match="first 4 trials all failed with the same error: no driver"):
        simulate_sweep(create_dispatcher(), lambda job, epoch: TrialReport([], "failed", "no driver"))
    assert {trial.state for trial in simulate_sweep(create_dispatcher(trials=4))} == {"completed", "stopped"}


@pytest.mark.parametrize(("cpus", "threads"), [("auto", 2), (1, 1)])
def test_last_trial_uses_idle_cores_unless_cpus_is_set(create_dispatcher, cpus, threads):
    trials = simulate_sweep(create_dispatcher(2, trials=4, resources={"cpus": cpus}))
    assert {trial.epochs[0].threads for trial in trials[:3]} == {1}
    assert max(trial.epochs[-1].threads for trial in trials) == threads


def test_model_larger_than_memory_is_rejected_before_it_is_built(create_dispatcher):
    with pytest.raises(InputError, match=r"hidden=65536, depth=60 .* GB"):
        create_dispatcher(space={"hidden": [8, 65_536], "depth": 60})


CONDITIONAL_SPACE = {
    "z_dim": [2, 4],
    "network": {
        "mlp": {"hidden": [64, 128, 256]},
        "conv": {"hidden": 8, "optimizer": {"adam": {"lr": [0.1, 0.2]}, "soap": None}},
    },
}


@pytest.mark.parametrize("search", ["tpe", "random", "grid"])
def test_conditional_space_is_exhausted_with_values_of_each_group(create_dispatcher, search):
    trials = simulate_sweep(create_dispatcher(2, trials=99, epochs=2, search=search, space=CONDITIONAL_SPACE))
    point_counts = Counter(
        tuple(trial.params[name] for name in ("z_dim", "network", "hidden", "optimizer", "lr")) for trial in trials
    )
    mlps = [("mlp", hidden, "soap", 6e-3) for hidden in (64, 128, 256)]
    convs = [("conv", 8, "adam", 0.1), ("conv", 8, "adam", 0.2), ("conv", 8, "soap", 6e-3)]
    assert point_counts == {(z_dim, *rest): 1 for z_dim in (2, 4) for rest in mlps + convs}


def test_tpe_learns_within_conditional_group(create_dispatcher):
    trials = simulate_sweep(
        create_dispatcher(trials=50, space={"network": {"mlp": BETA_SPACE, "conv": {"beta": {"low": 50, "high": 99}}}})
    )
    assert [trial.params["network"] for trial in trials[:2]] == ["conv", "mlp"]
    assert compute_beta_error(trials[-15:]) < 1.5  # random search gives 2.9


def fake_frontier_epoch(job, epoch):
    """Trial 3, the first at beta=4, is the best of its beta group until it diverges."""
    if job.trial_id == "3" and epoch > 4:
        return TrialReport([], "diverged", "NaN loss")
    loss = 100 * job.params["beta"] + abs(math.log(job.params["lr"] / 0.05)) + 9 / epoch - 9 * (job.trial_id == "3")
    return TrialReport([Epoch({"val_beta_loss": loss, "val_neg_elbo": loss}, 0, "cpu", "float32", 1)])


@pytest.mark.parametrize(("cores", "trial_count"), [(1, 7), (4, 45)])
def test_frontier_trains_best_trial_of_each_beta_group_to_completion(create_dispatcher, cores, trial_count):
    space = {"beta": [0.5, 1, 4], "lr": {"low": 1e-4, "high": 1, "log": True}}
    dispatcher = create_dispatcher(cores, objective="frontier", trials=trial_count, space=space)
    trials = simulate_sweep(dispatcher, fake_frontier_epoch)
    for beta, best_trial in zip((0.5, 1, 4), Leaderboard(dispatcher.sweep, trials).trials, strict=False):
        group = [trial for trial in trials if trial.params["beta"] == beta and not trial.has_failed]
        assert best_trial == min(group, key=lambda trial: trial.get_best_score(BETA_LOSS, 1))
        assert best_trial.state == "completed" and len(group) >= trial_count // 3 - 1
    if trial_count > 9:  # the last trial of every group uses the best lr
        trial_count_by_lr = Counter(trial.params["lr"] for trial in trials[3:])
        assert max(trial_count_by_lr[trial.params["lr"]] for trial in trials[-3:]) == 3


@pytest.mark.parametrize("beta", [0.25, 2, 8])
def test_adding_beta_to_finished_frontier_trains_only_new_group(create_dispatcher, beta):
    space = {"beta": [0.5, 1, 4], "lr": {"low": 1e-4, "high": 1, "log": True}}
    before = simulate_sweep(create_dispatcher(objective="frontier", trials=7, space=space), fake_frontier_epoch)
    dispatcher = create_dispatcher(objective="frontier", trials=7, space=space | {"beta": [0.5, 1, 4, beta]})
    *old, added = simulate_sweep(dispatcher, fake_frontier_epoch)
    assert summarize_trials(old) == summarize_trials(before) and (added.params["beta"], added.state) == (
        beta,
        "completed",
    )
    assert added.params["lr"] in {trial.params["lr"] for trial in old if trial.state == "completed"}
    assert create_dispatcher(objective="frontier", trials=7, space=space | {"beta": [1, 4]}).sweep.name == "sweep-2"


def test_kl_warmup_epochs_are_excluded_from_stopping_and_scores(create_dispatcher):
    def fake_epoch_best_during_warmup(job, epoch):
        return TrialReport([Epoch({"val_recon": min(epoch, 4) + int(job.trial_id)}, 0, "cpu", "float32", 1)])

    trials = simulate_sweep(
        create_dispatcher(objective="reconstruction", space=BETA_SPACE | {"kl_warmup_epochs": [0, 4]}),
        fake_epoch_best_during_warmup,
    )
    assert {trial.search_epoch_count for trial in trials} == {
        5,
        9,
        12,
    }  # the first rung, or 8 epochs after the best epoch
    assert {(trial.params["kl_warmup_epochs"], trial.get_best_epoch(RECON)) for trial in trials} == {(0, 1), (4, 4)}


def test_scores_measured_only_at_rungs_guide_search(create_dispatcher):
    def fake_epoch_scored_at_rungs(job, epoch):
        score = {"val_nll": fake_quadratic_epoch(job, epoch).epochs[0].metrics["val_neg_elbo"]}
        return TrialReport([Epoch(score if epoch == job.target_epoch else {}, 0, "cpu", "float32", 1)])

    spec_keys = {
        "objective": "nll",
        "trials": 40,
        "asha": {"grace_epochs": 3},
        "space": BETA_SPACE | {"binarise": True},
    }
    (early,) = simulate_sweep(create_dispatcher(**spec_keys), fake_epoch_scored_at_rungs, max_report_count=2)
    assert (early.get_best_score(METRICS["nll"]), early.get_best_epoch(METRICS["nll"])) == (math.inf, 2)
    assert compute_beta_error(simulate_sweep(create_dispatcher(3, **spec_keys), fake_epoch_scored_at_rungs)[-15:]) < 1


def test_nll_objective_is_rejected_without_normalized_likelihood(create_dispatcher):
    with pytest.raises(InputError, match=r"cross-entropy on grayscale pixels is not one; add space\.binarise=true"):
        create_dispatcher(objective="nll")


@pytest.mark.parametrize(
    ("seed_noise", "verdict"),
    [
        (lambda beta, seed: 0.01 * seed * beta, "Trial 3 is significantly better"),
        (lambda beta, seed: (0, 1, -1, 1)[seed] * beta, "Trial 3 is not significantly different from trial 2 or 1"),
        (lambda beta, seed: 5 * (seed > 0 and beta == 3), "Trial 3 is significantly worse than trial 2"),
        (lambda beta, seed: math.nan if (beta, seed) == (3, 2) else 0, "Trial 3 is unstable"),
    ],
)
def test_confirm_retrains_finalists_with_new_seeds_and_gives_verdict(create_dispatcher, seed_noise, verdict):
    def fake_epoch(job, epoch):
        score = 100 - job.params["beta"] + seed_noise(job.params["beta"], job.seeds[0]) + 1 / epoch
        return (
            TrialReport([], "diverged", "NaN loss")
            if math.isnan(score)
            else TrialReport([Epoch({"val_neg_elbo": score}, 0, "cpu", "float32", 1)])
        )

    spec_keys = {"search": "tpe", "epochs": 4, "space": {"beta": [0.5, 1, 2, 3]}, "trials": 4}
    before = simulate_sweep(create_dispatcher(2, **spec_keys), fake_epoch)
    verdict = re.sub(
        r"\d", lambda beta: next(trial.id for trial in before if trial.params["beta"] == int(beta[0])), verdict
    )
    interrupted = create_dispatcher(2, **spec_keys, confirm={"top": 3, "seeds": 3})
    assert compute_confirmation(interrupted.sweep, simulate_sweep(interrupted, fake_epoch, max_report_count=9)) is None
    dispatcher = create_dispatcher(2, **spec_keys, confirm={"top": 3, "seeds": 3})
    assert summarize_trials(trials := simulate_sweep(dispatcher, fake_epoch)) == summarize_trials(before)
    assert len(dispatcher.sweep.read_trials(reruns=True)) == 9
    assert compute_confirmation(dispatcher.sweep, trials).verdict.startswith(verdict)


def test_estimate_uses_student_t_interval():
    assert str(Estimate.from_values([1, 2, 6])) == "3.00 ± 6.57"


def test_is_complete_has_no_side_effects(create_dispatcher):
    simulate_sweep(create_dispatcher(trials=3, epochs=1))
    dispatcher = create_dispatcher(trials=4, epochs=1, confirm={"top": 2})
    job = dispatcher.start_next_job()
    dispatcher.handle_report(job.trial_id, fake_quadratic_epoch(job, 1))
    before = set(dispatcher._trials_by_id)
    assert not dispatcher.is_complete() and set(dispatcher._trials_by_id) == before
    dispatcher.reconcile_and_save_trial_states()
    assert not dispatcher.sweep.is_complete()


def test_requeue_job_does_not_consume_a_retry(create_dispatcher):
    dispatcher = create_dispatcher(trials=1, asha=False)
    for _ in range(2):
        dispatcher.handle_report(dispatcher.start_next_job().trial_id, TrialReport([], "worker died", "died"))
        dispatcher.requeue_job(dispatcher.start_next_job().trial_id)
    assert simulate_sweep(dispatcher)[0].state == "completed"
