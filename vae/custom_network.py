"""An alias of `FunctionReference`. It must stay, because the code stored in logged MLflow models imports it."""

from vae.config.user_functions import FunctionReference

Named = FunctionReference
