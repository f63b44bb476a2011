"""Loading, overrides, validation and serialization of specs."""

import codecs
import json
from contextlib import suppress
from pathlib import Path

import jsonschema
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ruamel.yaml import YAML

from sweep.spec.json_schema import SCHEMA_FILE_NAME, format_json_schema
from sweep.spec.loader import SpecSource, to_yaml
from sweep.spec.models import Spec
from sweep.spec.parser import parse_spec
from sweep.spec.space import Range
from vae.config.networks import NETWORKS
from vae.config.settings import SETTING_FIELDS
from vae.data.options import DataOptions
from vae.errors import InputError

BUNDLED_SPEC_PATHS = sorted((Path(__file__).parents[3] / "search_spaces").glob("*.yaml"))
VALID_SPEC = """\
data: fashion-mnist
trials: 12
space:
  beta: {low: 0.001, high: 4, log: true}
  lr: {low: 0.001, high: 4, log: true}
  z_dim: [2, 8]
"""


def serialize_spec(spec):
    return spec.to_dict(Path("/nowhere"), Path("/nowhere"))


@pytest.fixture(scope="module")
def load_spec(tmp_path_factory):
    """A function that writes `content` to a file, and parses it with overrides."""
    directory = tmp_path_factory.mktemp("specs")

    def load(content, *overrides, name="spec.yaml"):
        (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return SpecSource.from_file(directory / name, overrides).parse()

    return load


@pytest.mark.parametrize("path", BUNDLED_SPEC_PATHS, ids=lambda path: path.name)
def test_bundled_spec_round_trips_through_yaml(path, load_spec):
    spec = SpecSource.from_file(path, ["time_limit=1h30m"]).parse()
    assert (spec.name, spec.time_limit) == (path.stem, 5400)
    assert load_spec(to_yaml(serialize_spec(spec))) == spec


def test_default_space_equals_beta_yaml(load_spec):
    assert (
        load_spec("data: mnist").space
        == SpecSource.from_file(BUNDLED_SPEC_PATHS[0].with_name("beta.yaml")).parse().space
    )


@pytest.mark.parametrize(
    "content",
    [
        codecs.BOM_UTF8 + VALID_SPEC.encode(),
        VALID_SPEC.encode("utf-16"),
        VALID_SPEC.replace("\n", "\r\n"),
        VALID_SPEC.replace("0.001", "1e-3"),
        VALID_SPEC.replace("0.001", "1E-3"),
        VALID_SPEC.replace("0.001", ".001"),
        VALID_SPEC.replace("0.001", '"1e-3"').replace("12", "'12'").replace("true", '"true"'),
        VALID_SPEC.replace("true", "yes").replace("12", "12.0"),
        VALID_SPEC.replace("fashion-mnist", "Fashion_MNIST"),
        VALID_SPEC.replace("fashion-mnist", "FashionMNIST"),
        VALID_SPEC.replace("  ", "\N{NO-BREAK SPACE}" * 2),
        f"objective: ELBO\nsearch: TPE\nresources: {{gpus: Auto}}\n{VALID_SPEC}",
        VALID_SPEC.replace("[2, 8]", "\n    - 8\n    - 2"),
        f"---\n# a comment\n{VALID_SPEC}\n\n...\n",
        VALID_SPEC.replace("beta: ", "beta: &wide ").replace("lr: {low: 0.001, high: 4, log: true}", "lr: *wide"),
        VALID_SPEC.replace("beta: ", "beta: &wide ").replace("lr: {low: 0.001,", "lr: {<<: *wide,"),
    ],
)
def test_equivalent_yaml_spellings_parse_equally(content, load_spec):
    assert load_spec(content, name="spec.yml") == load_spec(VALID_SPEC)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "1: the spec is empty"),
        ("- a", "1: the spec is not a mapping"),
        ("seed: 1\ntrails: 3", "2: trails: no such key; did you mean trials?"),
        ("lr: 3", "1: lr: no such key; it belongs under space"),
        ("trials: 3\nseed: 1\ntrials: 4", "3: trials: duplicate key, first defined at"),
        ("trials: 0", "1: trials = 0: should be greater than or equal to 1, or 'auto'"),
        ("trials: 1000000", "1: trials = 1000000: should be less than or equal to 100000"),
        ("epochs: true", "1: epochs = True: must be a number"),
        ("data: mnsit", "1: data = 'mnsit': no such data set, and no such path in"),
        ("search: bayes", "did you mean tpe?"),
        ("time_limit: 30", "1: time_limit = 30: should be a duration with a unit"),
        ("name: ../up", "1: name = '../up': must be printable and non-empty, must not contain /"),
        ("asha:\n  reduction: 1", "2: asha.reduction = 1: should be greater than or equal to 2"),
        ("asha:\n  grace: 1", "2: asha.grace: no such key; choose from grace_epochs, reduction"),
        ("resources: {gpus: 2}", "1: resources.gpus = 2: should be less than or equal to 1"),
        ("space:\n  learning_rate: 1e-3", "2: space.learning_rate: no such setting; did you mean lr?"),
        ("space:\n  z_dim: 2.5", "2: space.z_dim = 2.5: should be an integer"),
        ("space:\n  z_dim:\n  - 2\n  - 0", "4: space.z_dim = 0: should be greater than or equal to 1"),
        ("space:\n  z_dim: []", "2: space.z_dim = []: a choice requires at least one value"),
        ("space:\n  z_dim: [2, 2]", "must not contain duplicate values"),
        ("space:\n  beta: .nan", "2: space.beta = nan: should be a finite number"),
        ("space:\n  beta:\n    low: 4\n    high: 1", "3: space.beta.low = 4: must not exceed high=1"),
        (
            "space:\n  beta: {low: 0, high: 1, log: true}",
            "2: space.beta.low = 0: must be greater than 0 if log is true",
        ),
        ("space:\n  beta: {min: 1, max: 2}", "2: space.beta.min: no such key in a range; did you mean low?"),
        (
            "space:\n  beta: {values: [1, 2]}",
            "2: space.beta.values: no such key; write it directly, as `beta: [a, b, c]`",
        ),
        ("space:\n  beta: {low: 1}", "a range requires high"),
        ("space:\n  beta: {low: 1, high: 2, step: 0.3}", "space.beta.step = 0.3: must divide the range from 1 to 2"),
        ("space:\n  network: {low: conv, high: mlp}", "low and high must be numbers"),
        (
            "search: grid\nspace:\n  beta: {low: 1, high: 2}",
            "3: space.beta = {'high': 2.0, 'low': 1.0}: search=grid requires",
        ),
        (
            "space:\n  likelihood: [bernoulli, gaussian]",
            "2: space.likelihood: its values give incomparable likelihoods",
        ),
        ("objective: nll\nspace:\n  binarise: [true, false]", "3: space.binarise: its values give incomparable"),
        ("space:\n  binarise: true\n  likelihood: gaussian", "2: space.binarise: true requires likelihood=bernoulli"),
        (
            "epochs: 5\nspace:\n  kl_warmup_epochs: [0, 6]",
            "3: space.kl_warmup_epochs = 6: must not exceed epochs=5",
        ),
        (
            "objective: frontier\ntrials: 3",
            "2: trials = 3: a frontier requires at least one trial for each of its 5 values of beta",
        ),
        (
            "objective: frontier\nconfirm: {top: 2}",
            "2: confirm: requires a single best trial, but a frontier has one for each beta",
        ),
        ("confirm: {seeds: 1}", "1: confirm.seeds = 1: should be greater than or equal to 2"),
        ("data: {source: ./x, sise: 3}", "1: data.sise: no such key; did you mean size?"),
        ("data: {source: ./x, size: 64x78}", "1: data.size = '64x78': must be [height, width], such as [64, 78]"),
        ("storage: gs://bucket", "should be a directory or s3://BUCKET/PREFIX"),
        ("storage: s3://key:secret@bucket", "the endpoint in the AWS environment variables"),
        ("space:\n  network: nonet", f"2: space.network = 'nonet': should be auto, {', '.join(NETWORKS)}, or module:"),
        ("space:\n  network: [mlp, my:net]\n  dropout: 0.1", "3: space.dropout: no such setting"),
        (
            "space:\n  network: my:net\n  widths: [[1, 2]]",
            "3: space.widths = [1, 2]: a network's keyword argument should be a finite number",
        ),
        (
            "space:\n  network:\n    mlp:\n      hiden: 3\n    conv:",
            "4: space.network.mlp.hiden: no such setting; did you mean hidden?",
        ),
        (
            "space:\n  depth: 1\n  network:\n    mlp: {depth: 3}\n    conv:",
            "4: space.network.mlp.depth: is also set outside this group",
        ),
        ("space:\n\tbeta: 1", "2: not valid YAML"),
        ("seed: !!python/object/apply:os.getpid []", "seed"),
        (b"# \xe9\nseed: 1", "UTF-8"),
        ("# " + "x" * 70_000, "at most 64 KiB"),
        ("seed: " + "[" * 5000, "deeper than 16"),
        ("seed: &a [*a]", "16 levels"),
        ("a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(9)), "10,000 values"),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_invalid_spec_error_names_file_line_key_and_constraint(content, message, load_spec):
    with pytest.raises(InputError, match=r"spec\.yaml") as error:
        load_spec(content)
    assert message in str(error.value)


def test_overrides_use_dotted_keys_and_yaml_values(load_spec):
    spec = load_spec(
        VALID_SPEC, "trials=8", "space.lr=1e-3", "space.beta.high=2", "space.hidden=[8, 16]", "asha=false", "name=007"
    )
    assert (spec.trials, spec.asha, spec.name, spec.space.fixed) == (8, None, "007", {"lr": 0.001})
    assert spec.space.swept["beta"] == Range(0.001, 2, log=True, step=None)
    assert spec.space.swept["hidden"].values == (8, 16)


@pytest.mark.parametrize("override", ["trials", "=3", "space.z_dim=2.5", "space.beta.low=[", "trials.x=1", "sede=1"])
def test_invalid_override_error_names_the_override(override, load_spec):
    with pytest.raises(InputError, match=r"^override"):
        load_spec(VALID_SPEC, override)


def test_identity_ignores_limits_and_explicit_defaults(load_spec):
    identity = load_spec(VALID_SPEC).to_identity_dict({})
    assert (
        load_spec(
            VALID_SPEC, "trials=99", "epochs=3", "resources.cpus=2", "time_limit=1m", "space.depth=2"
        ).to_identity_dict({})
        == identity
    )
    for override in (
        "seed=1",
        "space.depth=3",
        "space.beta.high=5",
        "asha.reduction=2",
        "search=random",
        "objective=nll",
    ):
        assert load_spec(VALID_SPEC, override).to_identity_dict({}) != identity


def test_paths_resolve_against_spec_or_working_directory_and_stay_portable(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for directory in ("specs/near", "here", "elsewhere"):
        (tmp_path / directory).mkdir(parents=True)
    (tmp_path / "specs/a.yaml").write_text("data: near\nstorage: kept\nspace: {network: 'my_nets:build'}")
    spec = SpecSource.from_file("specs/a.yaml", ["data.size=32"]).parse()
    assert (spec.data.source, spec.data.size, spec.code) == (f"{tmp_path}/specs/near", 32, f"{tmp_path}/specs")
    assert SpecSource.from_file("specs/a.yaml", ["data.size=32", "data=here"]).parse().data == DataOptions(
        source=f"{tmp_path}/here", size=32
    )
    assert SpecSource.from_file("specs/a.yaml", ["data={source: mnist, size: [8, 9]}"]).parse().data.size == (8, 9)
    moved_spec = parse_spec(spec.to_dict(tmp_path, tmp_path), tmp_path / "elsewhere")
    assert (moved_spec.data.source, moved_spec.storage) == (
        f"{tmp_path}/elsewhere/specs/near",
        f"{tmp_path}/elsewhere/specs/kept",
    )


def test_from_dict_accepts_numpy_values_ranges_and_tuples(load_spec):
    space = {"beta": np.array([1.0, 2]), "z_dim": range(2, 4), "hidden": (8, 16), "lr": np.float32(0.5)}
    yaml_text = "name: a\nspace: {beta: [1, 2], z_dim: [2, 3], hidden: [8, 16], lr: 0.5}"
    assert SpecSource.from_dict({"name": "a", "space": space}).parse() == load_spec(yaml_text)
    with pytest.raises(InputError, match="is allowed only as data"):
        SpecSource.from_dict({"space": {"beta": np.zeros((20, 4, 4))}}).parse()


def test_frontier_discretizes_beta_range(load_spec):
    assert load_spec("objective: frontier").group_keys == (0.25, 0.5, 1, 2, 4)


def test_network_kwarg_range_is_integer_only_with_integer_bounds(load_spec):
    swept = load_spec("space: {network: 'my:net', blocks: {low: 1, high: 3}, dropout: {low: 0, high: 0.5}}").space.swept
    assert (swept["blocks"].size, swept["dropout"].size) == (3, float("inf"))


def test_network_kwarg_group_keys_keep_their_types(load_spec):
    spec = load_spec("space: {network: 'my:net', norm: {false: {}, true: {width: {128: {}, wide: {}}}}}")
    assert [repr(axis.dimension.values) for axis in spec.space.iter_axes()] == ["(False, True)", "('wide', 128)"]
    assert load_spec(to_yaml(serialize_spec(spec))) == spec


def test_json_schema_is_current_and_agrees_with_parser():
    assert BUNDLED_SPEC_PATHS[0].with_name(SCHEMA_FILE_NAME).read_text() == format_json_schema()
    validator = jsonschema.Draft202012Validator(json.loads(format_json_schema()))
    validator.check_schema(validator.schema)
    for path in BUNDLED_SPEC_PATHS:
        assert path.read_text().startswith(f"# yaml-language-server: $schema={SCHEMA_FILE_NAME}\n")
        validator.validate(YAML().load(path))
        validator.validate(
            serialize_spec(SpecSource.from_file(path, ["time_limit=1h", "data.size=[8, 9]", "confirm="]).parse())
        )
    for invalid_spec in ({"trails": 3}, {"epochs": 0}, {"space": {"z_dim": [0.5]}}, {"space": {"beta": {"low": 1}}}):
        assert not validator.is_valid(invalid_spec)


KEY_NAMES = [
    *Spec.model_fields,
    *SETTING_FIELDS,
    "low",
    "high",
    "log",
    "step",
    "auto",
    "grid",
    "gpus",
    "reduction",
    "mlp",
    "conv",
    "my:net",
    "frontier",
    "source",
    "size",
]
KEYS = st.sampled_from(KEY_NAMES)
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | KEYS | st.text(max_size=5)
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4))
RANGES = st.fixed_dictionaries({"low": SCALARS, "high": SCALARS}, optional={"log": SCALARS, "step": SCALARS})


@given(st.dictionaries(KEYS, VALUES, max_size=2) | st.builds(lambda key, value: {"space": {key: value}}, KEYS, RANGES))
def test_arbitrary_values_round_trip_or_raise_input_error(values):
    try:
        spec = parse_spec(values)
    except InputError as error:
        assert str(error).isprintable()
    else:
        assert parse_spec(serialize_spec(spec)) == spec


@given(st.lists(KEYS, min_size=1, max_size=3), st.text("[]{}:,&*!|>'\"#-.e019 abc\n\t?%", max_size=12))
def test_arbitrary_override_round_trips_or_raises_input_error(load_spec, keys, text):
    with suppress(InputError):
        spec = load_spec(VALID_SPEC, f"{'.'.join(keys)}={text}")
        assert load_spec(to_yaml(serialize_spec(spec))) == spec


@given(st.floats(1e-12, 1e3), st.sampled_from(["{!r}", "{:.17e}", "{:.17E}", "'{!r}'"]))
def test_number_parses_equally_in_override_and_file(load_spec, number, number_format):
    text = number_format.format(number)
    assert (
        load_spec(f"space: {{lr: {text}}}").space.fixed
        == load_spec(VALID_SPEC, f"space.lr={text}").space.fixed
        == {"lr": number}
    )
