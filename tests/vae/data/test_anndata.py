"""The selection of an AnnData's matrix, from a file or from memory."""

from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
import torch
from samples import create_counts
from scipy import sparse

from vae import load_data, train
from vae.data import in_memory
from vae.errors import InputError

COUNTS, CELL_TYPES, _ = create_counts(40)
LOG_COUNTS = np.log1p(COUNTS)


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_h5ad(x, **layers):
    anndata.AnnData(x, layers=layers).write_h5ad("a.h5ad")
    return "a.h5ad"


def assert_train_counts_equal(data, expected):
    np.testing.assert_array_equal(np.asarray(data.train), np.asarray(load_data(expected, kind="counts").train))


def test_counts_layer_takes_precedence_over_other_integer_layers():
    assert_train_counts_equal(
        load_data(write_h5ad(LOG_COUNTS, ambiguous=COUNTS // 3, counts=COUNTS, spliced=COUNTS // 2)), COUNTS
    )
    assert_train_counts_equal(load_data("a.h5ad", key="ambiguous"), COUNTS // 3)


@pytest.mark.parametrize(("x", "names"), [(LOG_COUNTS, ["spliced", "unspliced"]), (COUNTS // 2, ["counts"])])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_matrix])
def test_multiple_integer_matrices_require_key_unless_equal(x, names, convert):
    layers = {name: convert(COUNTS // (index + 1)) for index, name in enumerate(names)}
    with pytest.raises(InputError, match=rf"{names[-1]}; set data\.key"):
        load_data(write_h5ad(convert(x), **layers))
    equal_layers = dict.fromkeys(names, convert(COUNTS // 2))
    assert_train_counts_equal(load_data(write_h5ad(convert(x), **equal_layers)), COUNTS // 2)


def test_key_distinguishes_raw_layer_from_raw_attribute():
    anndata.AnnData(LOG_COUNTS, layers={"raw": COUNTS}).write_h5ad("layer.h5ad")
    assert_train_counts_equal(load_data("layer.h5ad", key="raw"), COUNTS)
    anndata.AnnData(LOG_COUNTS, layers={"raw": COUNTS}, raw=anndata.AnnData(COUNTS[:, 1:])).write_h5ad("both.h5ad")
    assert_train_counts_equal(load_data("both.h5ad", key="layers/raw"), COUNTS)
    assert_train_counts_equal(load_data("both.h5ad", key="raw"), COUNTS[:, 1:])


def test_load_data_does_not_modify_in_memory_anndata():
    obs = pd.DataFrame({"type": np.array(["B", "T"])[CELL_TYPES], "day": pd.Timestamp("2024"), "a/b": 1}).rename(
        index=str
    )
    adata = anndata.AnnData(LOG_COUNTS, obs, layers={"counts": sparse.csr_matrix(COUNTS)}, uns={"model": object()})
    dtypes = adata.obs.dtypes.tolist()
    data = load_data(adata, labels="type")
    assert_train_counts_equal(data, COUNTS)
    assert data.classes == ["B", "T"] and adata.obs.dtypes.tolist() == dtypes
    assert in_memory.save_in_memory_data(adata, Path()) == in_memory.save_in_memory_data(adata.copy(), Path())
    assert_train_counts_equal(load_data(adata[:30]), COUNTS[:30])

    for inference_input in (adata[:, ::-1], sparse.coo_array(COUNTS)):
        np.testing.assert_array_equal(in_memory.to_items(inference_input, data.schema), COUNTS)


def test_encode_reads_training_layer():
    adata = anndata.AnnData(sparse.csr_matrix(COUNTS // 2), layers={"spliced": sparse.csr_matrix(COUNTS)})
    model = train(load_data(adata, key="spliced"), 1, hidden=8, z_dim=2, device="cpu")
    for inference_input in (adata, adata[:, ::-1], adata.layers["spliced"]):
        assert torch.equal(model.encode(inference_input).mu, model.encode(COUNTS).mu)
