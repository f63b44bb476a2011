"""The starter spec that the `init` command writes."""

import json
import logging
import os
import textwrap
from collections.abc import Sequence
from pathlib import Path

from sweep.spec.json_schema import SCHEMA_FILE_NAME, format_json_schema
from sweep.spec.loader import SpecSource, to_yaml
from vae.data.options import BUILTIN_DATASETS
from vae.errors import InputError
from vae.support.files import atomic_write
from vae.support.user_code import is_reference

log = logging.getLogger(__name__)
_SPEC_SUFFIXES = (".yaml", ".yml")
_SPEC_TEMPLATE = f"""\
# yaml-language-server: $schema={SCHEMA_FILE_NAME}
# Every key is optional, and can be overridden on the command line: python -m sweep.run FILE trials=8 space.lr=1e-3

{{data}}

# elbo, reconstruction, nll, samples, mig, probe, anomaly, my_metrics:score, or frontier to compare betas
objective: elbo

trials: 24
epochs: 27 # the maximum per trial; ASHA stops weak trials early

{{space}}

# confirm: {{{{top: 3, seeds: 3}}}} # retrain the top 3 trials with 3 new seeds, to test whether the ranking holds
# resources: {{{{gpus: 0.25}}}} # four trials per GPU
"""
_DEFAULT_DATA_SECTION = """\
# 5,000 MNIST digits, with no download. Or use mnist, an image directory, an .npy or .npz file, or add options:
# data: {source: photos, size: 32}
data: mnist-5k"""
_SPACE_HEADER = "space: # each setting is a range, a list of choices, or one value"
_DEFAULT_SPACE_SECTION = f"""\
# Without a space, the network and the ranges depend on the data.
# --dry-run shows them, and `python -m sweep.init DATA` writes them to a spec.
# {_SPACE_HEADER}
#   beta: {{low: 0.25, high: 4, log: true}}
#   z_dim: [8, 16, 32]
#   network: mlp # or conv, resnet, or my_nets:build for a function in my_nets.py"""


def write_starter_spec(name: str | os.PathLike[str] = "sweep.yaml", overrides: Sequence[str] = ()) -> Path:
    """Write a starter spec, and the JSON Schema for editors in the same directory.

    Args:
        name: The spec file to create, or a data source, after which the spec is named.
        overrides: Options of that data source, such as `data.size=32`.

    Returns:
        The path of the spec.

    Raises:
        InputError: The spec already exists, the data cannot be read, or an override is not a data option.
    """
    name, input_path = os.fspath(name), Path(name)
    is_named_source = name in BUILTIN_DATASETS or is_reference(name)
    is_data = is_named_source or (input_path.exists() and input_path.suffix not in _SPEC_SUFFIXES)
    if overrides and not (is_data and all(override.startswith("data.") for override in overrides)):
        raise InputError(
            "init accepts only data options, after a data source, as in: python -m sweep.init photos data.size=32"
        )
    if is_named_source:
        spec_path = Path(f"{name.rpartition(':')[2]}.yaml")
    elif is_data:
        data_path = Path(os.path.abspath(input_path))  # noqa: PTH100, since resolve() would replace a symlink's name
        spec_path = Path(f"{data_path.name if data_path.is_dir() else data_path.stem}.yaml")
    elif input_path.suffix and input_path.suffix not in _SPEC_SUFFIXES:
        raise InputError(f"there is no data at {input_path}; to name a new spec, use the suffix .yaml")
    else:
        spec_path = input_path if input_path.suffix else Path(f"{name}.yaml")
    if spec_path.exists():
        raise InputError(f"{spec_path} already exists; rename it, or give the new spec another name")
    if not (is_data or input_path.suffix):
        log.info(f"There is no data named {name}, so this spec uses mnist-5k.")
    if is_data:
        spec_text = _format_spec_for_data(name, overrides)
    else:
        spec_text = _SPEC_TEMPLATE.format(data=_DEFAULT_DATA_SECTION, space=_DEFAULT_SPACE_SECTION)
    for path, text in ((spec_path.with_name(SCHEMA_FILE_NAME), format_json_schema()), (spec_path, spec_text)):
        with atomic_write(path) as temporary_path:
            temporary_path.write_text(text, encoding="utf-8")
    return spec_path


def _format_spec_for_data(source: str, overrides: Sequence[str]) -> str:
    from vae.data.prepare import load_data
    from vae.training.default_selection import select_defaults

    options = SpecSource.from_dict({"data": source}, overrides).parse().data
    explicit_options = options.model_dump(mode="json", exclude_defaults=True, exclude={"source"})
    data = load_data(options)
    defaults = select_defaults(data)
    space_lines = [
        *to_yaml(defaults.space).splitlines(),
        f"network: {defaults.settings['network']} # since {defaults.reasons['network']}",
        f"likelihood: auto # {defaults.likelihood}, since {defaults.reasons['likelihood']}",
    ]
    data_comment = "".join(f"# {' '.join(line.split())}\n" for line in data.describe())
    data_value = {"source": source} | explicit_options if explicit_options else source
    return _SPEC_TEMPLATE.format(
        data=f"{data_comment}data: {json.dumps(data_value, ensure_ascii=False)}",
        space=f"{_SPACE_HEADER}\n" + textwrap.indent("\n".join(space_lines), "  "),
    )
