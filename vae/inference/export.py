"""Export of the encoder and the decoder to ONNX and `torch.export` files, which run without this package."""

import copy
import json
import logging
import os
import tempfile
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram

from vae.errors import InputError, VaeError
from vae.inference.trained_model import Vae
from vae.model.autoencoder import Autoencoder
from vae.support.files import atomic_write
from vae.support.patching import patch_attribute

MODEL_FILE_NAMES = ("encoder.onnx", "decoder.onnx", "encoder.pt2", "decoder.pt2")
COLUMNS_FILE_NAME = "columns.json"  # maps the values of a tabular item to the table's columns
_NULL_HANDLER = logging.NullHandler()


class _Encoder(nn.Module):
    def __init__(self, model: Autoencoder) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        mu, logvar = self.model.encode(x)
        return mu, logvar


class _Decoder(nn.Module):
    def __init__(self, model: Autoencoder) -> None:
        super().__init__()
        self.model = model

    def forward(self, z: Tensor) -> Tensor:
        return self.model.decode(z)


@torch.inference_mode(False)
def export(model: Vae, folder: str | os.PathLike[str]) -> list[Path]:
    """Export `model.encode` and `model.decode` as ONNX and `torch.export` files, with a dynamic batch size.

    Args:
        model: The model, on any device.
        folder: The output directory. It receives `encoder.onnx`, `decoder.onnx`, `encoder.pt2` and `decoder.pt2`, and
            `columns.json` for a tabular model.

    Returns:
        The paths of the written files.

    Raises:
        InputError: If `folder` is a file.
        WriteError: If a file cannot be written.
        VaeError: If torch cannot export a custom network with a dynamic batch size.
    """
    directory = Path(folder).expanduser()
    if directory.is_file():
        raise InputError(f"{directory} is a file; expected an output directory for {', '.join(MODEL_FILE_NAMES)}")
    encoder, decoder = (
        _Encoder(_copy_without(model.module, "decoder")),
        _Decoder(_copy_without(model.module, "encoder")),
    )
    networks = [
        ("encoder", encoder, torch.zeros(3, *model.shape), ["x", "mu", "logvar"]),
        ("decoder", decoder, torch.zeros(3, model.settings.z_dim), ["z", "x"]),
    ]
    columns_path = directory / COLUMNS_FILE_NAME
    # Stage both networks first, so that a failure does not leave a new encoder next to an earlier model's decoder.
    with tempfile.TemporaryDirectory() as staging_directory:
        for name, network, example_input, tensor_names in networks:
            try:
                _export_network(network, example_input, tensor_names, Path(staging_directory, name))
            except (RuntimeError, torch.onnx.OnnxExporterError) as error:
                cause = " ".join(str(error).split())[:400]
                raise VaeError(
                    f"torch cannot export the {name} of {model.settings.network} with a dynamic batch size. It must "
                    f"not branch on tensor values, and must use x.shape[0] instead of len(x). {cause}"
                ) from error
        if _is_exported_columns_file(columns_path):  # it describes an earlier model
            columns_path.unlink()
        for name in MODEL_FILE_NAMES:
            with atomic_write(directory / name) as temporary_path:
                temporary_path.write_bytes(Path(staging_directory, name).read_bytes())
    model_paths = [directory / name for name in MODEL_FILE_NAMES]
    if (columns_json := model.schema.transform.to_export_json()) is None:
        return model_paths
    with atomic_write(columns_path) as temporary_path:
        temporary_path.write_text(columns_json, encoding="utf-8")
    return [*model_paths, columns_path]


def _is_exported_columns_file(path: Path) -> bool:
    """Return True if `export` wrote `path`. The user may have an unrelated file with the same name."""
    try:
        first_column = json.loads(path.read_bytes())["columns"][0]
        return bool({"name", "type", "categories"} <= first_column.keys())
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return False


def _copy_without(model: Autoencoder, submodule_name: str) -> Autoencoder:
    """Copy `model` without one submodule. Each weight gets its own storage: in training, all share one vector."""
    model_copy = copy.deepcopy(model).cpu().eval().requires_grad_(False)
    setattr(model_copy, submodule_name, None)
    for tensor in (*model_copy.parameters(), *model_copy.buffers()):
        tensor.data = tensor.clone(memory_format=torch.contiguous_format)
    return model_copy


def _export_network(network: nn.Module, example_input: Tensor, tensor_names: list[str], path_stem: Path) -> None:
    """Write `path_stem`.pt2 and `path_stem`.onnx. `tensor_names` are the input's name, followed by the outputs'."""
    input_name, *output_names = tensor_names
    with (
        warnings.catch_warnings(action="ignore"),
        patch_attribute(logging.getLogger("torch.onnx"), "handlers", [_NULL_HANDLER]),
    ):
        program = torch.export.export(network.eval(), (example_input,), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}])
        _remove_source_paths(program)
        torch.export.save(program, path_stem.with_suffix(".pt2"))
        onnx: Any = torch.onnx.export(program, input_names=[input_name], output_names=output_names, verbose=False)
        onnx.rename_axes({onnx.model.graph.inputs[0].shape[0].value: "batch"})
        for node in onnx.model.graph.all_nodes():
            node.metadata_props.clear()
        onnx.save(path_stem.with_suffix(".onnx"), external_data=False)


def _remove_source_paths(program: ExportedProgram) -> None:
    """Delete each node's stack trace, which would disclose the user's directory names."""
    for module in program.graph_module.modules():
        for node in module.graph.nodes if isinstance(module, torch.fx.GraphModule) else ():
            node.meta.pop("stack_trace", None)
