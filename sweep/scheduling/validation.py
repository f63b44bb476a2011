"""Validation of a spec against the loaded data and the custom code, before any training."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from inspect import Parameter
from pathlib import Path

from sweep.spec.errors import format_suggestion
from sweep.spec.models import Spec
from sweep.spec.objectives import get_ranking
from sweep.spec.space import Range, Space
from sweep.store.inputs import copy_custom_code
from sweep.store.sweep import CODE_DIRECTORY
from vae.config.defaults import Defaults, resolve_settings
from vae.config.losses import CUSTOM_LOSS_PARAMETERS
from vae.config.network_arguments import get_forwarded_settings, validate_parameter_names
from vae.config.networks import NETWORKS
from vae.config.settings import SETTING_FIELDS, Settings, unescape_kwarg_name
from vae.config.user_functions import FunctionReference, import_function_parameters
from vae.data.dataset import ANNOTATION_FIELDS, Data
from vae.errors import InputError
from vae.evaluation.metrics import CUSTOM_METRIC_PARAMETERS, has_true_likelihood
from vae.model.compatibility import validate_settings_for_data
from vae.support.user_code import import_function, is_reference, validate_signature

_BYTES_PER_PARAMETER = 40  # ten float32 values: weights, EMA, optimizer moments, gradients and checkpoint copies
_BUILTIN_NETWORK_SETTINGS = ("hidden", "depth")


def validate_space(spec: Spec, defaults: Defaults, data: Data, free_memory_bytes: float) -> None:
    """Raise `InputError` if part of the space is incompatible with the data, the custom code or the free memory."""
    _validate_annotations(spec, data)
    _validate_custom_functions(spec)
    for name in ("network", "likelihood", "binarise", "augment"):
        for value in spec.space.get_values(name):
            validate_settings_for_data(Settings(**{name: value}), data.schema)
    for branch in _split_by_network(spec.space):
        lowest, highest = (
            resolve_settings(next(iter_boundary_settings(branch, upper)), defaults, len(data.train))
            for upper in (False, True)
        )
        if "a likelihood" in spec.metric_requirements and not has_true_likelihood(lowest, data):
            raise InputError(
                f"{_format_requiring_key('a likelihood', spec)} requires a normalized likelihood, but cross-entropy "
                "on grayscale pixels is not one; add space.binarise=true or space.likelihood=gaussian"
            )
        if highest.has_custom_network:
            with _temporary_code_copy(spec) as code_directory:
                network = FunctionReference(highest.network, code_directory)
                signature = import_function_parameters(network)
                validate_parameter_names(lowest, signature)
                _validate_network_kwargs(branch, lowest, signature)
                likelihoods = sorted(branch.get_values("likelihood") - {lowest.likelihood, highest.likelihood, "auto"})
                variants = [lowest, highest, *(lowest.model_copy(update={"likelihood": name}) for name in likelihoods)]
                parameter_count = max(_count_parameters(settings, data, network) for settings in variants)
        elif estimate_parameter_count := NETWORKS[highest.network].estimate_parameter_count:
            parameter_count = estimate_parameter_count(highest, data.schema.input_shape)
        else:
            parameter_count = _count_parameters(highest, data, None)
        if highest.conditional and "train" not in data.labels:
            raise InputError(f"space.conditional requires labels, but {data.name} has none; set data.labels")
        if (required_bytes := parameter_count * _BYTES_PER_PARAMETER * spec.seeds) > free_memory_bytes:
            raise InputError(
                f"space: network={highest.network} with hidden={highest.hidden}, depth={highest.depth} and "
                f"z_dim={highest.z_dim} requires about {required_bytes / 1e9:,.1f} GB to train, "
                f"but {free_memory_bytes / 1e9:,.1f} GB is free"
            )


def _format_requiring_key(requirement: str, spec: Spec) -> str:
    """Return the spec key and metric that have `requirement`, such as `objective: mig`."""
    if spec.metric.requirement == requirement:
        return f"objective: {spec.objective}"
    return f"metrics: {next(name for name in spec.metrics if get_ranking(name).metric.requirement == requirement)}"


def _validate_annotations(spec: Spec, data: Data) -> None:
    for annotation in spec.metric_requirements.intersection(ANNOTATION_FIELDS):
        if "validation" not in getattr(data, annotation):
            alternative = ", or use udr, which requires none" if annotation == "factors" else ""
            raise InputError(
                f"{_format_requiring_key(annotation, spec)} requires {annotation}, but the validation "
                f"{data.schema.modality.plural} of {data.name} have none; set data.{annotation}{alternative}"
            )
    if "dci" in (spec.objective.metric, *spec.metrics) and len(data.factor_names) < 2:
        raise InputError(f"dci requires at least two factors that vary, but {data.name} has one; use mig instead")


def _validate_custom_functions(spec: Spec) -> None:
    expected_parameters: dict[str, tuple[str, ...]]
    expected_parameters = dict.fromkeys(spec.space.get_values("loss"), CUSTOM_LOSS_PARAMETERS)
    expected_parameters |= dict.fromkeys((spec.objective.metric, *spec.metrics), CUSTOM_METRIC_PARAMETERS)
    for reference in filter(is_reference, expected_parameters):
        with _temporary_code_copy(spec) as code_directory, import_function(reference, code_directory) as function:
            validate_signature(function, reference, expected_parameters[reference])


def iter_boundary_settings(space: Space, upper: bool) -> Iterator[Settings]:
    """For each branch and network, yield the settings with every swept value at its upper or lower bound."""
    for branch in _split_by_network(space):
        sorted_values = {
            name: (dimension.low, dimension.high) if isinstance(dimension, Range) else dimension.values
            for name, dimension in branch.swept.items()
        }
        yield branch.create_settings({name: values[-1 if upper else 0] for name, values in sorted_values.items()})


def _split_by_network(space: Space) -> list[Space]:
    return [
        branch.fix_setting("network", name)
        for branch in space.get_branches()
        for name in sorted(branch.get_values("network"))
    ]


def _count_parameters(settings: Settings, data: Data, network: FunctionReference | None) -> float:
    """Build a custom network on the CPU, which also validates it, or a built-in network on the meta device."""
    import torch

    from vae.model.autoencoder import Autoencoder

    with torch.device("cpu" if network else "meta"):
        module = Autoencoder(settings, data.schema, class_count=len(data.classes) or 1, network=network)
    return sum(parameter.numel() for parameter in module.parameters())


@contextmanager
def _temporary_code_copy(spec: Spec) -> Iterator[Path]:
    """Yield a copy of the custom code as trials will see it: without any other files that the code may read."""
    with tempfile.TemporaryDirectory() as directory:
        copy_custom_code(spec, Path(directory))
        try:
            yield Path(directory, CODE_DIRECTORY)
        except InputError as error:
            message = str(error).replace(f"{directory}/{CODE_DIRECTORY}", str(spec.code))
            if "FileNotFound" in message:
                message += " (a sweep copies only .py files; open other files by absolute path)"
            raise InputError(message) from None


def _validate_network_kwargs(branch: Space, settings: Settings, signature: Mapping[str, Parameter]) -> None:
    """Check `branch` against the `signature` of its custom network. `settings` is any point of `branch`."""
    network = settings.network
    accepts_any_kwarg = any(parameter.kind is Parameter.VAR_KEYWORD for parameter in signature.values())
    if not accepts_any_kwarg and (unknown_keys := sorted(settings.network_kwargs.keys() - signature.keys())):
        valid_keys = dict.fromkeys([*(key for key in signature if key != "shape"), *SETTING_FIELDS])
        key = unknown_keys[0]
        raise InputError(
            f"space.{key}: no such setting, and no such parameter of {network}; {format_suggestion(key, valid_keys)}"
        )
    for key in _BUILTIN_NETWORK_SETTINGS:
        default = SETTING_FIELDS[key].default
        if key not in signature and branch.get_values(key) != {default}:
            raise InputError(
                f"space.{key}: has no effect, since {network} has no such parameter. "
                f"Remove it from the spec, or override it with its default: space.{key}={default}"
            )
    for key in get_forwarded_settings(settings, signature).keys() - {"z_dim", *branch.fixed, *branch.swept}:
        setting_default, network_default = SETTING_FIELDS[key].default, signature[key].default
        if network_default not in (Parameter.empty, setting_default):
            raise InputError(
                f"space.{key}: its default is {setting_default}, but {network_default} in {network}; set it under space"
            )
    for key, dimension in branch.swept.items():
        if key in SETTING_FIELDS or not (parameter := signature.get(unescape_kwarg_name(key))):
            continue
        expects_float = isinstance(parameter.default, float) or parameter.annotation in (float, "float")
        if expects_float and isinstance(dimension, Range) and isinstance(dimension.low, int):
            raise InputError(
                f"space.{key}: integer bounds give integer values, but {network} expects a float; "
                f"write {dimension.high:.1f}"
            )
