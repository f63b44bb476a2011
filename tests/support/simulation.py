"""Helpers that run a sweep without Ray, using either fake training or the real worker."""

import math
import random

from sweep.worker.executor import run_job
from sweep.worker.job import TrialReport
from vae.training.epoch import Epoch

BETA_SPACE = {"beta": {"low": 0.01, "high": 100, "log": True}}


def fake_quadratic_epoch(job, epoch):
    """Report a score that is quadratic in log(beta), with its minimum at beta=3."""
    score = 100 + math.log(job.params["beta"] / 3) ** 2 + 50 / epoch
    return TrialReport(
        [Epoch({"val_neg_elbo": score, "train_loss": job.params["beta"]}, 0, "cpu", "float32", job.thread_count)]
    )


def fake_vae_epoch(job, epoch):
    """Report VAE-like metrics: a higher lr is better, z_dim=2 collapses, and at most 10 latents are active."""
    beta, z_dim = job.params["beta"], job.params["z_dim"]
    active = min(10, z_dim) * (z_dim > 2)
    kl = 2 * active / math.sqrt(beta)
    recon = 240 - 22 * math.sqrt(kl) + 30 / epoch - 5 * math.log(job.params["lr"]) - z_dim / 100
    metrics = {"val_neg_elbo": recon + kl, "val_recon": recon, "val_kl": kl, "active_units": active}
    metrics["val_beta_loss"] = recon + beta * kl
    return TrialReport([Epoch(metrics, 0, "cpu", "float32", 1, [kl / z_dim] * z_dim)])


def simulate_sweep(dispatcher, train_epoch=fake_quadratic_epoch, max_report_count=10**6):
    """Run the jobs one epoch at a time in a seeded random order, and return the stored trials."""
    rng, epoch_counts = random.Random(0), {}
    while not dispatcher.is_run_finished() and max_report_count:
        while dispatcher.start_next_job():
            assert len(dispatcher.jobs) <= dispatcher.plan.slots.count
        job = rng.choice(list(dispatcher.jobs.values()))
        epoch = max(epoch_counts.get(job.trial_id, 0), job.recorded_epoch_count) + 1
        report = train_epoch(job, epoch)
        epoch_counts[job.trial_id] = epoch if report.epochs else epoch - 1
        dispatcher.handle_report(job.trial_id, report)
        max_report_count -= 1
    if max_report_count:
        dispatcher.reconcile_and_save_trial_states()
    return dispatcher.sweep.read_trials()


def train_in_process(capacity, dispatcher):
    """Run each job with the real worker, sequentially in this process."""
    while job := dispatcher.start_next_job():
        for report in run_job(job, "cpu"):
            if dispatcher.handle_report(job.trial_id, report).state != "running":
                break
