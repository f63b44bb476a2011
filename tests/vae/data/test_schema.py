"""The contract that every modality's schema and transform satisfy."""

import json
import pickle

import numpy as np
import pytest
from samples import load_sample_data

from vae import Data, load_data
from vae.data.dataset import METADATA_FILENAME
from vae.data.image.transform import create_image_schema
from vae.data.modality import MODALITIES
from vae.data.schema import DataSchema
from vae.plotting.tiles import render_item_tiles

PIXELS = {
    "uint8": np.random.default_rng(0).integers(256, size=(30, 1, 8, 8), dtype=np.uint8),
    "float32": np.random.default_rng(0).random((30, 1, 8, 8), np.float32),
}


@pytest.fixture(params=[*MODALITIES, *PIXELS])
def data(request):
    return load_data(PIXELS[request.param]) if request.param in PIXELS else load_sample_data(request.param)


def test_schema_survives_serialization(data):
    stored = json.loads(json.dumps(data.schema.to_stored()))
    assert stored.keys() == {"kind", "shape", "units", "eight_bit", "conventions"}
    assert {DataSchema.from_stored(stored), pickle.loads(pickle.dumps(data.schema))} == {data.schema}


def test_transform_maps_items_to_displayable_values(data):
    items = np.asarray(data.train[:5]) / np.float32(data.scale)
    tiles = render_item_tiles(items, data.schema)
    assert len(tiles) == 5 and tiles.shape[1] in (1, 3) and 0 <= tiles.min() <= tiles.max() <= 1
    assert data.schema.transform.quantize(items).shape == items.shape


@pytest.mark.parametrize("dtype", PIXELS)
def test_pixels_have_a_transform_but_no_units(dtype):
    data = Data("pixels", PIXELS[dtype][:20], PIXELS[dtype][20:])
    assert data.units is None
    assert data.schema.transform == create_image_schema((1, 8, 8), is_eight_bit=dtype == "uint8").transform
    stored = data.schema.to_stored()
    assert (stored["units"], stored["eight_bit"]) == (None, dtype == "uint8")


def test_prepared_directory_without_a_modality_opens_as_images(tmp_path):
    for split in ("train", "validation"):
        np.save(tmp_path / f"{split}.npy", PIXELS["uint8"])
    (tmp_path / METADATA_FILENAME).write_text(json.dumps({"classes": []}))
    assert Data.open(tmp_path, "old", None).schema == create_image_schema((1, 8, 8))
