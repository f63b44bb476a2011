"""Split inference and deduplication: held-out images are never trained on."""

from itertools import count
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from vae import Data, load_data
from vae.data.deduplication import compute_digests, count_distinct
from vae.errors import InputError

IMAGES = np.random.default_rng(0).integers(256, size=(200, 5, 6), dtype=np.uint8)


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_image_tree(**counts):
    """Fill subdirectories with distinct images, where `a__b` means a/b. Return each one's images as bytes."""
    image_indices, contents = count(), {}
    for name, size in counts.items():
        (directory := Path("photos", *name.split("__"))).mkdir(parents=True, exist_ok=True)
        contents[name] = set()
        for _, index in zip(range(size), image_indices, strict=False):
            Image.fromarray(IMAGES[index]).save(directory / f"{index}.png")
            contents[name].add(IMAGES[index].tobytes())
    return contents


def to_byte_set(images):
    return {image.tobytes() for image in (() if images is None else images)}


@pytest.mark.parametrize(
    ("train", "validation", "test", "classes"),
    [
        ("digits__train__a digits__train__b", "", "digits__test__a digits__test__b", "a b"),
        ("images__train", "images__val", "images__test", ""),
        ("train", "eval", "", ""),
        ("train", "dev", "holdout", ""),
        ("cat__train dog__train", "", "cat__test dog__test", "cat dog"),
        ("x__y__cat__Training x__y__dog__Training", "x__y__cat__Valid", "", "cat dog"),
        ("seg_train__seg_train__a seg_train__seg_train__b", "", "seg_test__seg_test__a", "a b"),
        ("train2017", "val2017", "", ""),
        ("TrainSet", "", "testset", ""),
        ("train__images", "", "test_hard__images", ""),
        ("train__bus train__train", "", "test__bus test__train", "bus train"),
        ("train__Anna train__Val", "", "test__Val", "Anna Val"),
        ("train_test__train__a train_test__train__b", "", "train_test__test__a", "a b"),
        ("trainval__train__a trainval__train__b", "trainval__val__a", "test__b", "a b"),
        ("train__a__train train__b__train", "", "train__a__test train__b__test", "a b"),
        ("dev__train", "dev__val", "", ""),
        ("train_HR", "", "test_LR", ""),
        ("mnisttrain", "", "mnisttest", ""),
        ("train_station test_tube", "", "", "test_tube train_station"),
        ("archive__bus archive__train", "", "", "bus train"),
        ("latest contest interval", "", "", "contest interval latest"),
    ],
)
def test_splits_and_classes_are_inferred_at_any_depth(train, validation, test, classes):
    contents = write_image_tree(**dict.fromkeys(f"{train} {validation} {test}".split(), 12))
    train, validation, test = (set().union(*map(contents.get, names.split())) for names in (train, validation, test))
    data = load_data("photos")
    assert to_byte_set(data.test) == test and data.classes == classes.split()
    assert to_byte_set(data.train) | to_byte_set(data.validation) == train | validation
    assert not validation or to_byte_set(data.validation) == validation


@pytest.mark.parametrize(
    ("directories", "message"),
    [
        ("cats dogs test", "has no train directory"),
        ("train test extra more", r"extra/.* is in none of train, val and test"),
        ("train_good test_defect test_ok", "more than one directory for the test split"),
        ("a__train a__test b", r"b/.* is in none of train, val and test"),
    ],
)
def test_ambiguous_split_directories_are_rejected_unless_splits_is_none(directories, message):
    write_image_tree(**dict.fromkeys(directories.split(), 12))
    with pytest.raises(InputError, match=f"{message}.*data.splits=none"):
        load_data("photos")
    assert load_data("photos", splits="none").test is None


def test_workspace_inside_the_source_directory_is_skipped():
    write_image_tree(a=12, sweeps__mine__trials__1=2)
    Path("photos/sweeps/mine/record.db").touch()
    assert len(load_data("photos").train) == 10


@pytest.mark.parametrize("names", ["Xtrain Xtest Ytrain", "trainX testX trainY", "XTRAIN XTEST YTRAIN"])
def test_npz_splits_are_inferred_from_concatenated_names(names):
    np.savez("a.npz", **dict(zip(names.split(), [IMAGES[:150], IMAGES[150:], np.arange(150) % 2], strict=True)))
    data = load_data("a.npz")
    assert (len(data.train), to_byte_set(data.test), data.classes) == (135, to_byte_set(IMAGES[150:]), ["0", "1"])


def test_duplicate_images_stay_in_one_split():
    np.save("twice.npy", np.concatenate([IMAGES, IMAGES]))
    write_image_tree(year=50)
    Path("photos/latest").symlink_to("year")
    for source, sizes in (("twice.npy", (360, 40)), ("photos", (90, 10))):
        data = load_data(source)
        assert not to_byte_set(data.train) & to_byte_set(data.validation)
        assert (len(data.train), len(data.validation)) == sizes


@settings(max_examples=40)
@given(st.lists(st.integers(1, 60), min_size=10, max_size=40), st.floats(0.01, 0.99))
def test_holdout_keeps_every_image_and_separates_no_duplicates(repeats, fraction):
    np.save("images.npy", IMAGES[: len(repeats)].repeat(repeats, axis=0))
    data = load_data("images.npy", validation_share=fraction)
    assert len(data.train) + len(data.validation) == sum(repeats)
    assert len(to_byte_set(data.train)) + len(to_byte_set(data.validation)) == len(repeats)
    assert min(len(to_byte_set(data.train)), len(to_byte_set(data.validation))) >= 2


def test_large_duplicate_group_stays_in_training():
    np.save("images.npy", np.concatenate([IMAGES[:100], np.zeros_like(IMAGES)]))
    assert len(to_byte_set(load_data("images.npy").validation)) == 30


def test_held_out_duplicates_of_training_images_are_excluded_and_counted():
    splits = {"x_train": IMAGES[:50], "x_val": IMAGES[47:60], "x_test": IMAGES[[0, 55, 60, 61]]}
    np.savez("a.npz", **splits, y_train=np.arange(50) % 2, y_val=np.arange(47, 60) % 2)
    data = load_data("a.npz")
    assert (to_byte_set(data.validation), to_byte_set(data.test)) == (
        to_byte_set(IMAGES[50:60]),
        to_byte_set(IMAGES[60:62]),
    )
    odd_images = to_byte_set(IMAGES[1::2])
    assert data.labels["validation"].tolist() == [image.tobytes() in odd_images for image in data.validation]
    assert "3 of 13 validation images excluded as duplicates" in data.notes[-2]
    assert "2 of 4 test images excluded as duplicates" in data.notes[-1]
    assert len(load_data("a.npz", allow_overlap=True).validation) == 13


def test_held_out_split_of_mostly_duplicates_is_discarded():
    np.savez("a.npz", x_train=IMAGES[:50], x_val=IMAGES[30:51], x_test=IMAGES[:9])
    data = load_data("a.npz")
    assert (len(data.train), len(data.validation), data.test) == (45, 5, None)
    with pytest.raises(InputError, match="are duplicates of training images"):
        load_data("a.npz", validation="test")


def test_data_constructor_removes_duplicates_of_training_images():
    images = IMAGES[:, None]
    with pytest.warns(match="2 of 12 validation images excluded as duplicates"):
        assert np.array_equal(Data("mine", images[:50], images[48:60]).validation, images[50:60])
    with pytest.raises(InputError, match="allow_overlap=True"):
        Data("mine", images, images[:9])
    assert len(Data("mine", images, images[:9], allow_overlap=True).validation) == 9


@pytest.mark.parametrize("shape", [(1, 5, 6), (1, 8, 8)])
def test_digests_differ_for_images_that_differ_in_two_pixels(shape):
    size = int(np.prod(shape))
    unit_images = np.eye(size, dtype=np.uint8)
    pairs = [
        unit_images[:, None] * first + unit_images[None] * second for first, second in ((1, 2), (128, 64), (200, 55))
    ]
    images = np.unique(np.concatenate(pairs).reshape(-1, *shape), axis=0)
    assert count_distinct(compute_digests(np.concatenate([images, images[::-1]]))) == len(images)
