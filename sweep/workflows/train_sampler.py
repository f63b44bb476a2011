"""Training of a learned latent sampler, which replaces the post-hoc sampler in a trial's best checkpoint."""

import logging
import math

from sweep.store.sweep import Sweep
from sweep.store.trial import Trial
from sweep.store.trial_files import SAMPLER_FILE
from vae.data.dataset import Data
from vae.training.sampler_steps import compute_default_sampler_steps

log = logging.getLogger(__name__)
# The minimum fraction of the target steps with which a sampler is fine-tuned on the latents of a new best epoch.
_FINE_TUNING_STEP_FRACTION = 0.25


def ensure_learned_sampler(sweep: Sweep, trial: Trial, data: Data, max_seconds: float = math.inf) -> None:
    """Train the sampler of `trial` for at most `max_seconds`, if the trial needs one and it has too few steps.

    The target number of steps is proportional to the trial's epoch count, so a resume also improves the sampler.
    """
    spec, result = sweep.spec, sweep.get_result(trial)
    if not result.needs_learned_sampler or max_seconds <= 0:
        return
    if spec.sampler_steps == "auto":
        full_length_steps = compute_default_sampler_steps(len(data.train), spec.epochs)
    else:
        full_length_steps = spec.sampler_steps
    target_steps = math.ceil(full_length_steps * len(trial.epochs) / spec.epochs)
    if result.sampler_steps < target_steps:
        total_steps = _train_sampler(sweep, trial, data, target_steps, max_seconds)
        sweep.update_metadata(samplers=sweep.metadata.samplers | {trial.id: (result.best_epoch, total_steps)})


def _train_sampler(sweep: Sweep, trial: Trial, data: Data, target_steps: int, max_seconds: float) -> int:
    """Train the sampler, save it in the trial's checkpoint, and return its total number of training steps.

    Its weights are also saved in `SAMPLER_FILE`, which persists when a better epoch replaces the checkpoint.
    """
    from sweep.worker.executor import finalize_and_save_model, select_local_device
    from vae.config.user_functions import FunctionReference
    from vae.inference.checkpoint import Checkpoint, fetch_checkpoint
    from vae.training.sampler_training import train_sampler

    result = sweep.get_result(trial)
    files, best_epoch, checkpoint = result.files, result.best_epoch, fetch_checkpoint(result.checkpoint)
    network = FunctionReference(trial.params["network"], sweep.code_directory)
    model = checkpoint.create_model(network).to(select_local_device(sweep.spec))
    if SAMPLER_FILE in files.clean_and_list_files():
        previous_sampler = fetch_checkpoint(files.get_location(SAMPLER_FILE))
    else:
        previous_sampler = Checkpoint({"epoch": 0, "steps": 0}, {})
    previous_steps: int = previous_sampler.metadata["steps"]
    min_steps = 0 if previous_sampler.epoch == best_epoch else math.ceil(target_steps * _FINE_TUNING_STEP_FRACTION)
    max_steps = max(target_steps - previous_steps, min_steps)
    qualifier = "at most " if max_seconds < math.inf else ""
    log.info(f"Training the latent sampler of trial {trial.id} for {qualifier}{max_steps:,} steps")
    seed = (sweep.spec.seed + previous_steps) % 2**32
    model, weights, new_steps = train_sampler(model, data, max_steps, previous_sampler.tensors, seed, max_seconds)
    total_steps = previous_steps + new_steps
    with files.open_for_write(SAMPLER_FILE) as path:
        Checkpoint({"epoch": best_epoch, "steps": total_steps}, weights).write(path)
    finalize_and_save_model(files, model, checkpoint, data)
    return total_steps
