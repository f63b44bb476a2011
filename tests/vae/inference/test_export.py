import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch
from models import create_model
from torch import nn

import vae
from vae.errors import VaeError

STORED_WORKSPACE = Path(__file__).parents[2] / "stored/record-2-six-kinds"
VERIFICATION_SCRIPT = """
import pathlib, sys
sys.modules["vae"] = sys.modules["sweep"] = None
import numpy as np, onnxruntime, torch
for directory in pathlib.Path().iterdir():
    x, mu, logvar, reconstructions = np.load(directory / "expected.npz").values()
    cases = [("encoder", "x", x, [mu, logvar]), ("decoder", "z", mu, [reconstructions])]
    for network, name, inputs, expected_outputs in cases:
        session = onnxruntime.InferenceSession(directory / f"{network}.onnx")
        module = torch.export.load(directory / f"{network}.pt2").module()
        assert session.get_inputs()[0].shape[0] == "batch"
        for count in (1, 2, 70):
            torch_outputs = module(torch.from_numpy(inputs[:count]))
            onnx_outputs = session.run(None, {name: inputs[:count]})
            for outputs in (onnx_outputs, torch_outputs if network == "encoder" else [torch_outputs]):
                for actual, expected in zip(outputs, expected_outputs, strict=True):
                    np.testing.assert_allclose(actual, expected[:count], atol=2e-4, err_msg=f"{directory} {network}")
    print(directory)
"""


def test_exported_files_match_model_without_importing_the_package(patches, tmp_path):
    data = vae.Data(
        "odd shape", *(np.ascontiguousarray(split[:140, :, :15, :14]) for split in (patches.train, patches.validation))
    )
    settings_by_network = {
        "mlp": {},
        "conv": {"likelihood": "bernoulli"},
        "resnet": {"likelihood": "logistic", "z_dim": 70},
    }
    table_model = vae.load(STORED_WORKSPACE / "sweeps/table/trials/1/epoch-2.safetensors")
    unrelated_columns_json = '{"columns": [{"name": "age", "type": "integer"}]}'
    for network, text in (("mlp", table_model.schema.transform.model_dump_json()), ("conv", unrelated_columns_json)):
        (tmp_path / network).mkdir()
        (tmp_path / network / "columns.json").write_text(text)
    for network, settings in settings_by_network.items():
        trainer = vae.Trainer(vae.Settings(network=network, hidden=16, depth=1, **settings), data)
        trainer.run_epoch()
        model, x = trainer.model, torch.tensor(data.validation[:70]) / 255
        paths = vae.export(model, tmp_path / network)
        np.savez(tmp_path / network / "expected.npz", x, *model.encode(x), model.reconstruct(x))
        assert not [path for path in paths if vae.__path__[0].encode() in path.read_bytes()]
    # An earlier model's columns.json is removed, and the user's is kept.
    assert [path.read_text() for path in tmp_path.glob("*/columns.json")] == [unrelated_columns_json]
    process = subprocess.run([sys.executable, "-c", VERIFICATION_SCRIPT], cwd=tmp_path, capture_output=True, text=True)
    assert sorted(process.stdout.split()) == sorted(settings_by_network), process.stderr


def test_export_rejects_static_batch_size_and_writes_nothing(tmp_path):
    class StaticBatchDecoder(nn.Linear):
        def forward(self, x):
            return super().forward(x).view(len(x), 1, 2, 2)

    def build(shape, z_dim):
        return nn.Sequential(nn.Flatten(), nn.Linear(4, 2 * z_dim)), StaticBatchDecoder(z_dim, 4)

    with pytest.raises(VaeError, match=r"cannot export the decoder of my:net .* x\.shape\[0\] instead of len\(x\)"):
        vae.export(create_model(vae.Settings(network="my:net"), (1, 2, 2), network=build), tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.skipif(not find_spec("triton"), reason="this build of torch has no Triton")
def test_export_command_prints_no_triton_leak_report(tmp_path):
    code = "import triton, sweep.export; sweep.export.main()"  # torch.export imports it, but takes ten seconds
    process = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert [line[:24] for line in process.stderr.splitlines()] == ["error: there is no sweep"]
