"""The adapter that calls a user's network function and validates its result."""

import inspect

import torch
from torch import Tensor, nn

from vae.config.network_arguments import get_forwarded_settings
from vae.config.settings import Settings
from vae.config.user_functions import UserFunction, import_user_function
from vae.data.modality import Shape
from vae.errors import InputError
from vae.support.user_code import wrap_user_errors


def build_custom_network(
    network: UserFunction, settings: Settings, input_shape: Shape, output_shape: Shape
) -> tuple[nn.Module, nn.Module]:
    """Call `network` with `shape`, `z_dim`, `network_kwargs` and the settings that it declares.

    It also receives `output_shape` if that differs from `input_shape`, or if the parameter has no default.

    Returns:
        The encoder and the decoder.

    Raises:
        InputError: If the function cannot be imported, raises an exception, or returns invalid networks.
    """
    with import_user_function(network) as function:
        parameters = inspect.signature(function).parameters
        kwargs = get_forwarded_settings(settings, parameters) | settings.network_kwargs
        shape_parameter = parameters.get("output_shape")
        if output_shape != input_shape and shape_parameter is None:
            raise InputError(
                f"likelihood={settings.likelihood!r} requires decoder outputs of shape {output_shape} per item. "
                f"Add a parameter output_shape to {settings.network}, or use another likelihood."
            )
        requires_output_shape = shape_parameter is not None and shape_parameter.default is inspect.Parameter.empty
        if output_shape != input_shape or requires_output_shape:
            kwargs = {"output_shape": output_shape} | kwargs
        formatted_kwargs = ", ".join(f"{name}={value!r}" for name, value in kwargs.items())
        with wrap_user_errors(f"{settings.network}(shape={input_shape}, {formatted_kwargs})"):
            modules = function(shape=input_shape, **kwargs)
    is_pair = isinstance(modules, tuple | list) and len(modules) == 2
    if not (is_pair and all(isinstance(module, nn.Module) for module in modules)):
        raise InputError(f"{settings.network} must return two nn.Module objects: (encoder, decoder)")
    encoder, decoder = modules
    _initialize_and_validate_networks(encoder, decoder, settings, input_shape, output_shape)
    return encoder, decoder


@torch.inference_mode(False)
@torch.enable_grad()
def _initialize_and_validate_networks(
    encoder: nn.Module, decoder: nn.Module, settings: Settings, input_shape: Shape, output_shape: Shape
) -> None:
    """Check the outputs of one forward pass of each network, which also initializes lazy layers."""
    z_dim, batch_size = settings.z_dim, 2
    latent_shape, joint_shape = (batch_size, z_dim), (batch_size, 2 * z_dim)
    with wrap_user_errors(f"the encoder of {settings.network}, for inputs of shape {(batch_size, *input_shape)},"):
        encoded = encoder.eval()(torch.zeros(batch_size, *input_shape))
    if _get_shapes(encoded) not in (joint_shape, [latent_shape, latent_shape]):
        raise InputError(
            f"the encoder of {settings.network} returned {_get_shapes(encoded)} for {batch_size} items with "
            f"z_dim={z_dim}, expected means and log variances as one tensor {joint_shape} or two tensors {latent_shape}"
        )
    with wrap_user_errors(f"the decoder of {settings.network}, for latents of shape {latent_shape},"):
        logits = decoder.eval()(torch.zeros(latent_shape))
    expected_shape = (batch_size, *output_shape)
    if _get_shapes(logits) != expected_shape:
        raise InputError(f"the decoder of {settings.network} returned {_get_shapes(logits)}, expected {expected_shape}")
    last_operation = logits.grad_fn
    while last_operation and "View" in last_operation.name():
        last_operation = last_operation.next_functions[0][0]
    if last_operation and last_operation.name().startswith(("Sigmoid", "Tanh")):
        raise InputError(f"the decoder of {settings.network} must return logits. Remove its final sigmoid or tanh.")
    encoder.train()
    decoder.train()


def _get_shapes(output: object) -> object:
    """Return the shape of a tensor, a list of the shapes in a sequence, or the type name of any other object."""
    if isinstance(output, tuple | list):
        return [_get_shapes(element) for element in output]
    return tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
