"""The adapter from a user's loss function to the `Loss` interface."""

from torch import Tensor

from vae.config.losses import CUSTOM_LOSS_PARAMETERS
from vae.config.user_functions import UserFunction, import_user_function
from vae.errors import InputError
from vae.model.autoencoder import Autoencoder
from vae.model.losses.base import Loss, LossValue
from vae.model.posterior import Posterior
from vae.support.user_code import validate_signature


def load_custom_loss(user_function: UserFunction, name: str) -> Loss:
    """Import a custom loss, and wrap it in a function that validates each result.

    Args:
        user_function: A function that returns a scalar tensor, or a tuple of that and a dict of scalar terms.
        name: The name of the function in error messages.

    Raises:
        InputError: If the function cannot be imported or has the wrong signature.
    """
    with import_user_function(user_function) as function:
        validate_signature(function, name, CUSTOM_LOSS_PARAMETERS)

    seen_term_names: set[frozenset[str]] = set()

    def compute_loss(model: Autoencoder, x: Tensor, posterior: Posterior, noise: Tensor, beta: Tensor) -> LossValue:
        result = function(model, x, posterior, noise, beta)
        has_terms = isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)
        total, terms = result if has_terms else (result, {})
        if not all(isinstance(value, Tensor) and value.dim() == 0 for value in (total, *terms.values())):
            raise InputError(f"{name} must return a scalar tensor, or a tuple of that and a dict of scalar tensors")
        seen_term_names.add(frozenset(terms))
        if len(seen_term_names) > 1:
            term_lists = " and ".join(sorted(str(sorted(names)) for names in seen_term_names))
            raise InputError(f"{name} must return the same terms at every step, got {term_lists}")
        return LossValue(total, dict(sorted(terms.items())))

    return compute_loss
