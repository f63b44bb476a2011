"""Print docs/reference.md from the declarations of the spec and of a trial's settings."""

import json

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from sweep.spec.models import Asha, Confirm, Resources, Spec
from sweep.spec.objectives import RANKINGS, Objective
from vae.config.losses import LOSSES
from vae.config.networks import NETWORKS
from vae.config.settings import SETTING_FIELDS, Settings
from vae.data.options import DataOptions
from vae.support.fields import OneOf


def choices(name: str, field: FieldInfo) -> str:
    own_too = {"network": NETWORKS, "loss": LOSSES, "metric": RANKINGS}
    tables = (
        [own_too[name]] if name in own_too else [each.registry for each in field.metadata if isinstance(each, OneOf)]
    )
    return "".join(f" Built in: {', '.join(f'`{entry}`' for entry in names)}." for names in tables)


def table(section: type[BaseModel], prefix: str = "") -> str:
    rows = ["| key | default | meaning |", "|---|---|---|"]
    for name, field in (SETTING_FIELDS if section is Settings else section.model_fields).items():
        plain = isinstance(field.default, str | int | float) and name != "name"
        default = f"`{json.dumps(field.default).strip(chr(34))}`" if plain else ""
        rows.append(f"| `{prefix}{field.alias or name}` | {default} | {field.description}{choices(name, field)} |")
    return "\n".join(rows)


if __name__ == "__main__":
    print(
        "# Reference",
        "Made by `python docs/make_reference.py > docs/reference.md`. [Specs](specs.md) explains the syntax.",
        "## Keys of a spec",
        table(Spec),
        "## `data`",
        table(DataOptions, "data."),
        "## `objective`",
        table(Objective, "objective."),
        "## `asha`",
        table(Asha, "asha."),
        "## `confirm`",
        table(Confirm, "confirm."),
        "## `resources`",
        table(Resources, "resources."),
        "## Settings under `space`",
        "Each can be fixed or swept. [Training](training.md) gives the values of `auto`.",
        table(Settings),
        sep="\n\n",
    )
