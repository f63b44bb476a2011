"""The declaration of every setting of a trial. A sweep can fix or search any of them.

The attribute docstrings of `Settings` are the descriptions in docs/reference.md and in the spec's JSON Schema.
"""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from vae.config.likelihoods import LIKELIHOODS
from vae.config.losses import LOSSES
from vae.config.networks import NETWORKS
from vae.config.priors import PRIORS
from vae.errors import InputError
from vae.support.fields import Auto, CaseInsensitive, FiniteFloat, FrozenConfig, Integer, OneOf, wrap_validation_errors
from vae.support.user_code import is_reference

# In flat parameters, `network__prior` is the keyword argument `prior` of a custom network, and `prior` is the setting.
NETWORK_KWARG_PREFIX = "network__"


def _create_name_validator(setting_name: str, *builtin_names: str) -> AfterValidator:
    """Return a validator that accepts a built-in name in any case, or a `module:function` reference."""

    def validate_and_normalize_name(name: str) -> str:
        if name.lower() in builtin_names:
            return name.lower()
        if not is_reference(name):
            raise ValueError(f"should be {', '.join(builtin_names)}, or module:function for a custom {setting_name}")
        return name.replace(".py:", ":")

    return AfterValidator(validate_and_normalize_name)


class Settings(FrozenConfig):
    """The architecture and training hyperparameters of one model.

    Args:
        **settings: Values by setting name. Other names are keyword arguments of a custom network.

    Raises:
        InputError: If a value is invalid, or if a name is unknown and the network is built in.
    """

    beta: Annotated[FiniteFloat, Field(ge=0)] = 1.0
    """Weight of the KL term in the training loss. The default for tables is 0.5."""
    z_dim: Annotated[Integer, Field(ge=1, le=65_536)] = 16
    """Number of latent dimensions. With `network: auto`, the default depends on the data."""
    hidden: Annotated[Integer, Field(ge=1, le=65_536)] = 256
    """Width of the hidden layers. `conv` has `hidden / 8` and `hidden / 4` channels, and `resnet` has `hidden / 4`."""
    depth: Annotated[Integer, Field(ge=1, le=64)] = 2
    """Number of hidden layers (`mlp`), blocks (`resmlp`) or blocks per resolution (`resnet`) in the encoder and in the
    decoder. For `conv`, the number of convolutions after the strided one."""
    network: Annotated[str, _create_name_validator("network", "auto", *NETWORKS)] = "auto"
    """Encoder and decoder architecture, or `module:function` for a custom network. `auto` depends on the data."""
    latents: Annotated[Literal["auto", "grid", "vector"], CaseInsensitive] = "auto"
    """Latent layout of `resnet`: a spatial `grid` or a flat `vector`. `auto` is `grid` if `z_dim` is large enough for
    nine positions with four channels each."""
    widen: bool = True
    """Enforce a minimum layer width in built-in networks, so that no layer is a narrower bottleneck than `z_dim`."""
    likelihood: Annotated[str, OneOf(LIKELIHOODS, extra_names=("auto",))] = "auto"
    """Output distribution of the decoder. `auto` depends on the data: for pixels it is `bernoulli` or `gaussian`, and
    `objective: nll` replaces `gaussian` with `logistic`."""
    prior: Annotated[str, OneOf(PRIORS)] = "normal"
    """Prior over the latents: a standard normal or a learned Gaussian mixture. The default for tables and vectors is
    `mixture`."""
    loss: Annotated[str, _create_name_validator("loss", *LOSSES)] = "beta"
    """Training loss, or `module:function` for a custom loss. `beta` is reconstruction loss + beta x KL."""
    tc_weight: Annotated[FiniteFloat, Field(ge=0)] = 5.0
    """With `loss: tc`, the weight of the total correlation, in addition to its weight `beta` as part of the KL."""
    mmd_weight: Annotated[FiniteFloat, Field(ge=0)] = 100.0
    """With `loss: mmd`, the weight of the squared maximum mean discrepancy."""
    iwae_draws: Annotated[Integer, Field(ge=1, le=1000)] = 5
    """With `loss: iwae`, the number of importance samples per item."""
    conditional: bool = False
    """Add a classification loss on the latents, which separates the classes so that `--label` can sample one. Requires
    labels."""
    binarise: bool = False
    """Dynamic binarization: sample each pixel as 0 or 1 in every epoch. Validation and test images are sampled once."""
    augment: Annotated[Literal["none", "flip", "shift", "flip+shift"], CaseInsensitive] = "none"
    """Augmentation of training images: `flip` is a random horizontal flip, `shift` is a random translation by up to
    1/16 of the side, and `flip+shift` is both."""
    kl_warmup_epochs: Annotated[Integer, Field(ge=0)] = 0
    """Number of epochs over which the KL weight rises linearly from 0 to `beta`. No trial is stopped early during
    them."""
    extra_beta: Annotated[FiniteFloat, Field(ge=0)] = 0.0
    """Beta annealing offset: the KL weight starts at `beta + extra_beta` and decays linearly to `beta`, so that the
    latents become active one at a time."""
    extra_beta_steps: Annotated[Integer, Field(ge=1)] = 400
    """Number of training steps over which `extra_beta` decays to 0."""
    free_bits: Annotated[FiniteFloat, Field(ge=0)] = 0.0
    """KL per latent dimension, in nats, that the training loss does not penalize. It counteracts posterior collapse."""
    optimizer: Annotated[Literal["soap", "adam"], CaseInsensitive] = "soap"
    """`soap` or `adam`. SOAP runs Adam in the eigenbasis of a preconditioner, and needs several times fewer epochs."""
    lr: Annotated[FiniteFloat, Field(gt=0)] | Auto = "auto"
    """Learning rate. `auto` depends on the network and the optimizer."""
    batch_size: Annotated[Integer, Field(ge=1)] | Auto = "auto"
    """Items per training step. `auto` depends on the network and the optimizer, and is smaller for small data sets."""
    double_batch_after: Annotated[Integer, Field(ge=0)] | Auto = "auto"
    """Number of training steps after which the batch size doubles, or 0 for never. `auto` is 0 if `batch_size` is a
    number."""
    weight_decay: Annotated[FiniteFloat, Field(ge=0)] = 0.02
    """Decoupled weight decay, as in AdamW."""
    warmup_steps: Annotated[Integer, Field(ge=0)] | Auto = "auto"
    """Number of steps of linear learning rate warm-up, after which the rate is constant. `auto` depends on the
    network."""
    average_weights: bool = True
    """Validate and save a moving average (EMA) of the weights, which replaces learning rate decay."""
    centre_inputs: bool = True
    """Subtract the mean training item from the encoder's input."""
    start_at_mean: bool = True
    """Output bias initialization: add a constant offset to the decoder's output, so that the untrained model predicts
    the mean training item."""
    precision: Annotated[Literal["auto", "float32", "bfloat16"], CaseInsensitive] = "auto"
    """Dtype of matrix multiplications in training. `auto` is `bfloat16` if the hardware supports it, else `float32`."""
    network_kwargs: dict[str, Any] = Field(default_factory=dict, alias="keywords")
    """The keyword arguments of a custom network: every provided name that is not a setting."""
    forwarded_settings: tuple[str, ...] | None = Field(default=None, exclude_if=lambda names: names is None)
    """The settings that a custom network receives if it declares them. None means all. Only migrations set it."""

    def __init__(self, /, **settings: Any) -> None:
        try:
            with wrap_validation_errors():
                super().__init__(**settings)
        except InputError as error:
            name, network = str(error).partition(":")[0], settings.get("network")
            if not (is_reference(network) and name in settings and is_name_collision(name, settings[name])):
                raise
            raise InputError(f"{error}. {format_name_collision_hint(name, str(network))}") from error.__cause__

    @model_validator(mode="before")
    @classmethod
    def _collect_network_kwargs(cls, values: dict[str, Any]) -> dict[str, Any]:
        if isinstance(values.get("keywords"), dict):  # the output of `model_dump`
            return values
        settings = {name: value for name, value in values.items() if name in SETTING_FIELDS}
        kwargs = {unescape_kwarg_name(name): value for name, value in values.items() if name not in SETTING_FIELDS}
        return settings | {"keywords": kwargs}

    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        if self.network_kwargs and not self.has_custom_network:
            raise ValueError(
                f"a built-in network has no setting {', '.join(self.network_kwargs)}. "
                "Only a custom network accepts other keyword arguments"
            )
        if self.binarise and self.likelihood != "auto" and not LIKELIHOODS[self.likelihood].is_binary:
            raise ValueError(
                f"binarise=True requires likelihood='bernoulli' or 'auto', got likelihood={self.likelihood!r}"
            )
        return self

    @property
    def has_custom_network(self) -> bool:
        """Whether `network` is a `module:function` reference."""
        return is_reference(self.network)

    def to_params(self) -> dict[str, Any]:
        """Return the settings and `network_kwargs` as one flat mapping, for `Settings(**params)`."""
        kwargs = {
            NETWORK_KWARG_PREFIX + name if name in SETTING_FIELDS else name: value
            for name, value in self.network_kwargs.items()
        }
        return {name: getattr(self, name) for name in SETTING_FIELDS} | kwargs


SETTING_FIELDS = {
    name: field for name, field in Settings.model_fields.items() if name not in ("network_kwargs", "forwarded_settings")
}


def unescape_kwarg_name(param_name: str) -> str:
    """Return the key in `network_kwargs` of a flat parameter that is not a setting."""
    bare_name = param_name.removeprefix(NETWORK_KWARG_PREFIX)
    return bare_name if bare_name in SETTING_FIELDS else param_name


def is_name_collision(name: str, value: Any) -> bool:
    """Return whether `value` is invalid for the setting `name`, which suggests a network parameter of that name.

    A number that is only outside the bounds of a numeric setting is not a collision.
    """
    if name not in SETTING_FIELDS or _is_valid_value(name, value):
        return False
    is_numeric_setting = _is_valid_value(name, 2)  # 1 is also a valid boolean
    return not (is_numeric_setting and isinstance(value, int | float))


def _is_valid_value(name: str, value: Any) -> bool:
    try:
        Settings(**{name: value})
    except InputError:
        return False
    return True


def format_name_collision_hint(name: str, network: str) -> str:
    """Return the advice for a `network` function that uses the setting name `name` for something else."""
    return (
        f"{name} always means the setting; if {network} uses that name for something else, "
        f"rename its parameter or set it as {NETWORK_KWARG_PREFIX}{name}"
    )
