"""A test of each GPU before a sweep. It runs in a subprocess, so that the driver allocates no GPU memory."""

import json
import logging
import os
import subprocess
import sys

from vae.errors import VaeError
from vae.support.patching import get_python_path

log = logging.getLogger(__name__)


def count_usable_gpus(required: bool) -> int:
    """Test every visible GPU, and return their number. If all fail and `required` is false, warn and return 0.

    Raises:
        VaeError: Only some of the GPUs work, or none works and `required` is true.
    """
    environment = os.environ | {"PYTHONPATH": get_python_path()}
    probe = subprocess.run([sys.executable, "-P", "-m", __name__], env=environment, capture_output=True, text=True)
    crash_message = f"the GPU test exited with status {probe.returncode}: {probe.stderr.strip()[-300:]}"
    error_per_device = [crash_message] if probe.returncode else json.loads(probe.stdout.splitlines()[-1])
    if not (errors := [error for error in error_per_device if error]):
        return len(error_per_device)
    if len(errors) < len(error_per_device):
        raise VaeError(f"{errors[0]}\nSet CUDA_VISIBLE_DEVICES to the GPUs that work.")
    if required:
        raise VaeError(f"{errors[0]}\nInstall a torch build that supports this GPU, or set resources.gpus=0.")
    log.warning(f"This machine has a GPU, but {errors[0]}\nThe trials run on the CPU.")
    return 0


if __name__ == "__main__":
    import torch

    from vae.training.hardware import find_device_error

    device_count = max(1, torch.cuda.device_count())  # if torch finds no GPU, the error for cuda:0 gives the cause
    json.dump([find_device_error(f"cuda:{index}") for index in range(device_count)], sys.stdout)
