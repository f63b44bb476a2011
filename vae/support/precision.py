"""Full float32 precision for evaluation, so that the same weights get the same score in any program."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch

from vae.support.patching import patch_attribute


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Disable TF32, bfloat16 emulation of float32 and autocast on `device`, and restore them on exit.

    torch has legacy flags (`allow_tf32`) and new ones (`fp32_precision`), and raises an error if they disagree. A new
    flag is therefore changed only if it enables a reduced precision.
    """
    backends: Any = torch.backends
    with ExitStack() as stack:

        def require_ieee_precision(*backend_configs: Any) -> None:
            for backend_config in backend_configs:
                if backend_config.fp32_precision in ("tf32", "bf16"):
                    stack.enter_context(patch_attribute(backend_config, "fp32_precision", "ieee"))

        require_ieee_precision(backends)  # first, so that flags which inherit the global value are not set explicitly
        if device.type == "cuda":
            with suppress(RuntimeError):  # the caller has set the new flags
                stack.enter_context(patch_attribute(backends.cudnn, "allow_tf32", False))
            require_ieee_precision(backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn)
        else:
            require_ieee_precision(backends.mkldnn.matmul, backends.mkldnn.conv, backends.mkldnn.rnn)
        if torch.amp.is_autocast_available(device.type):
            stack.enter_context(torch.autocast(device.type, enabled=False))
        yield
