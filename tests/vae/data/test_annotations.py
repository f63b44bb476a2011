"""Labels, factors and anomalies. An image's first pixel is its ID, which identifies it in any split."""

from itertools import product

import numpy as np
import pytest
from PIL import Image

from vae import load_data
from vae.errors import InputError

IMAGE_COUNT = 120
IMAGES = np.full((IMAGE_COUNT, 6, 6), 200, np.uint8)
IMAGES[:, 0, 0] = IMAGE_IDS = np.arange(IMAGE_COUNT)
FACTORS = np.c_[IMAGE_IDS % 3, IMAGE_IDS // 3 % 5]


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", IMAGES)


def get_image_ids(items):
    return items[:, 0, 0, 0].astype(int)


def assert_annotations_aligned(data, labels=False):
    for split, items in {"train": data.train, "validation": data.validation, "test": data.test}.items():
        if items is not None:
            actual = data.labels[split] if labels else data.factors[split]
            np.testing.assert_array_equal(
                actual, FACTORS[get_image_ids(items), 0] if labels else FACTORS[get_image_ids(items)]
            )


def save_images(directory, image_ids):
    directory.mkdir(parents=True)
    for image_id in image_ids:
        Image.fromarray(IMAGES[image_id]).save(directory / f"{image_id}.png")


def test_dsprites_file_loads_with_its_factors():
    bits = np.unpackbits(IMAGES.reshape(IMAGE_COUNT, 6, 6), axis=2)[:, :, :8]
    classes, metadata = np.c_[np.zeros(IMAGE_COUNT, int), FACTORS], np.array({"title": "dSprites"}, object)
    np.savez_compressed("d.npz", metadata=metadata, imgs=bits, latents_classes=classes, latents_values=classes / 2)
    for data in (load_data("d.npz"), load_data("d.npz", factors="latents_classes", test_share=0)):
        rows = np.packbits(data.train[:, 0, 0] // 255, axis=1)[:, 0]
        assert data.factors["train"].tolist() == FACTORS[rows].tolist() and not data.classes
        assert "factors from latents_classes; not used: metadata, latents_values" in data.notes[0]


def test_npz_annotations_are_matched_to_their_splits():
    np.savez("s.npz", x_train=IMAGES[:99], x_test=IMAGES[99:], g_test=FACTORS[99:], g_train=FACTORS[:99])
    assert_annotations_aligned(load_data("s.npz", factors="g_train"))
    np.savez("one.npz", images=IMAGES, y=IMAGE_IDS % 2, kind=FACTORS[:, 0])
    assert_annotations_aligned(load_data("one.npz", labels="kind", test_share=0.2), labels=True)


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("a,b", "{1},{2}"),
        ("# made by\r\n# a script\r\na,b", "#f{1},{2}"),
        ("\ufeffa;b", "{1};{2}"),
        (",a,b", "{0},{1},{2}"),
        ("", "{1}\t{2}"),
        ("a, b", "k{1}, {2}.5"),
    ],
)
def test_factors_csv_loads_in_common_dialects(header, row, tmp_path):
    rows = [row.format(image_id, *FACTORS[image_id]) for image_id in IMAGE_IDS]
    (tmp_path / "f[1].csv").write_text("\r\n".join([header, *rows]).lstrip("\r\n"), encoding="utf-8", newline="")
    assert_annotations_aligned(load_data("x.npy", factors="f[1].csv", test_share=0.1))


def test_labels_are_matched_by_filename_and_reloaded_after_a_change(tmp_path):
    save_images(tmp_path / "images", IMAGE_IDS)
    rows = [f"images/{image_id}.png,{image_id % 7},{image_id % 3}" for image_id in reversed(IMAGE_IDS)]
    (tmp_path / "l.csv").write_text("\n".join(["file,other,label", *rows]))
    assert_annotations_aligned(load_data("images", labels="l.csv"), labels=True)
    (tmp_path / "l.csv").write_text(
        "\n".join(["id,kind", *(f"{image_id},{image_id % 3}" for image_id in IMAGE_IDS[1:])])
    )
    with pytest.raises(InputError, match=r"no row for 1 of the files: 0\.png"):
        load_data("images", labels="l.csv")
    np.save("l.npy", FACTORS[:, 0])
    with pytest.raises(InputError, match="needs a column of unique file names"):
        load_data("images", labels="l.npy")


def test_continuous_factor_is_binned_by_frequency():
    np.save("f.npy", np.exp(IMAGE_IDS / 9))
    data = load_data("x.npy", factors="f.npy")
    assert data.factors["train"][:, 0].tolist() == (get_image_ids(data.train) // 6).tolist()


@pytest.mark.parametrize(
    ("option", "values", "message"),
    [
        ("factors", FACTORS[1:], "has 119 rows, expected one for each of the 120 items"),
        ("factors", np.where(IMAGE_IDS == 5, np.nan, IMAGE_IDS), "column 0 is missing in row 6"),
        ("factors", np.where(IMAGE_IDS == 5, "n/a", FACTORS[:, 0]), "at most 64 distinct values, got n/a"),
        ("factors", np.array([{}] * IMAGE_COUNT), "is not an array of numbers or strings"),
        ("labels", FACTORS, "name exactly one of them 'label'"),
        ("labels", IMAGE_IDS * 1.5, "120 distinct values"),
        ("anomalies", IMAGES[[0, 0]], "at least 2 distinct"),
        ("anomalies", IMAGES, "all the training images"),
    ],
)
def test_invalid_annotation_file_is_rejected(option, values, message):
    np.save("bad.npy", values)
    with pytest.raises(InputError, match=message):
        load_data("x.npy", **{option: "bad.npy"})


@pytest.mark.parametrize("allow_overlap", [False, True])
def test_anomalies_inside_the_source_directory_are_excluded_from_training(allow_overlap, tmp_path):
    save_images(tmp_path / "all" / "good", IMAGE_IDS[:100]), save_images(tmp_path / "all" / "bad", IMAGE_IDS[100:])
    data = load_data("all", anomalies="all/bad", test_share=0.1, allow_overlap=allow_overlap)
    assert sorted(get_image_ids(np.concatenate([data.train, data.validation, data.test]))) == list(range(100))
    assert sorted(get_image_ids(np.concatenate([*data.anomalies.values()]))) == list(range(100, IMAGE_COUNT))
    assert (len(data.test), len(data.anomalies["test"])) == (10, 10) and not data.classes
    assert data.without_test().test is None and list(data.without_test().anomalies) == ["validation"]
    assert data.tested().validation is data.test and data.tested().anomalies["validation"] is data.anomalies["test"]


def test_anomalies_use_the_pixel_range_of_the_training_data():
    np.save("normal.npy", IMAGES[:100].astype(np.uint16) * 20), np.save("dim.npy", IMAGES[100:].astype(np.uint16))
    data = load_data("normal.npy", anomalies="dim.npy", range=(0, 4095))
    assert data.anomalies["validation"].max() == pytest.approx(200 / 4095)


def test_shapes_dataset_has_every_factor_combination_with_correct_position_and_area():
    data = load_data("shapes")
    all_factors = np.concatenate([*data.factors.values()])
    assert sorted(map(tuple, all_factors)) == list(product(*map(range, (3, 6, 10, 16, 16))))
    images, (shape_index, size, _, y, x) = data.test[:, 0] / 255, data.factors["test"].T
    areas = images.sum((1, 2))
    for centroids, levels in [(images.sum(2) @ np.arange(32) / areas, y), (images.sum(1) @ np.arange(32) / areas, x)]:
        np.testing.assert_allclose(centroids, levels + 8, atol=0.05)
    unit_areas = np.array([2, np.pi / 2, 3 * 3**0.5 / 4])
    np.testing.assert_allclose(areas, unit_areas[shape_index] * (3.5 + 0.7 * size) ** 2, rtol=0.06)


def test_row_index_column_is_not_matched_as_filenames(tmp_path):
    save_images(tmp_path / "images", IMAGE_IDS)
    sorted_ids = sorted(IMAGE_IDS, key=str)
    rows = [f"{row},{image_id}.png,{'abc'[image_id % 3]}" for row, image_id in enumerate(sorted_ids)]
    for lines in (["id,file,label", *rows], [",file,label", *rows], [row.partition(",")[2] for row in rows]):
        (tmp_path / "l.csv").write_text("\n".join(lines))
        assert_annotations_aligned(load_data("images", labels="l.csv"), labels=True)
    (tmp_path / "l.csv").write_text("\n".join(["id,name,label", *rows]).replace(".png", ""))
    with pytest.raises(InputError, match="the columns id and name both match the file names"):
        load_data("images", labels="l.csv")
    (tmp_path / "l.csv").write_text(
        "\n".join(["index,label", *(f"{image_id},{image_id % 3}" for image_id in sorted_ids)])
    )
    with pytest.raises(InputError, match="index is an unsorted row index"):
        load_data("x.npy", labels="l.csv")


def test_positional_labels_stay_aligned_when_anomalies_are_excluded():
    np.save("y.npy", FACTORS[:, 0].astype(float)), np.save("anomalies.npy", IMAGES[:20])
    data = load_data("x.npy", labels="y.npy", anomalies="anomalies.npy")
    assert_annotations_aligned(data, labels=True)
    assert data.classes == ["0", "1", "2"] and get_image_ids(data.train).min() >= 20
