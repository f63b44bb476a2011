"""Assignment of items to the training, validation and test splits."""

import numpy as np
from numpy.typing import NDArray

from vae.data.deduplication import compute_digests, count_distinct, format_duplicates_note, select_holdout_indices
from vae.data.options import DataOptions, ValidationMode
from vae.data.raw import RawDataset, RawSplit, SplitName
from vae.errors import InputError

_MIN_ITEM_COUNT = 10


def create_splits(
    dataset: RawDataset, options: DataOptions, validation: ValidationMode
) -> tuple[dict[SplitName, RawSplit], list[str]]:
    """Remove duplicates from the source's held-out splits, and hold out training items for the splits that it lacks.

    Returns:
        The splits in the order train, validation, test, and notes that describe them. Held-out items are shuffled, so
        that any slice of them is a random sample.

    Raises:
        InputError: If there are too few distinct items, `validation="test"` finds no usable test split, or equal items
            may not be duplicates and `options.allow_overlap` is `auto`.
    """
    source_splits, notes = dict(dataset.splits), []
    plural = dataset.modality.plural
    if dataset.may_have_chance_duplicates and options.allow_overlap == "auto":
        raise InputError(
            f"many {plural} of {options.name} are equal, and so few distinct ones are possible that it may be by "
            "chance. Set data.allow_overlap=true if they are independent observations, or false if they are duplicates"
        )
    train, summary = source_splits.pop("train"), "uses the source's splits"
    if validation == "test":
        if "test" not in source_splits:
            raise InputError(f"{options.name} has no test {plural}; use validation=holdout")
        summary = f"validates on the test {plural}"
        if "validation" in source_splits:
            summary += f", and excludes the validation {plural}"
        source_splits = {"validation": source_splits["test"]}

    def shuffle_indices(split: RawSplit) -> NDArray[np.int64]:
        # RandomState, unlike Generator, gives the same order in every NumPy version.
        return np.arange(split.count) if dataset.is_shuffled else np.random.RandomState(0).permutation(split.count)

    seen_digests = train_digests = _compute_split_digests(train, options)
    _validate_item_count(train_digests, options, plural)
    splits: dict[SplitName, RawSplit] = {}
    for name in sorted(source_splits, reverse=True):  # validation first: test items must not duplicate those either
        split = source_splits[name]
        digests, indices = _compute_split_digests(split, options, first_id=len(seen_digests)), shuffle_indices(split)
        indices = indices[~np.isin(digests[indices], seen_digests)]
        seen_digests = np.concatenate([seen_digests, digests])
        if excluded_count := split.count - len(indices):
            notes.append(format_duplicates_note(name, excluded_count, split.count, plural))
        is_too_small = name == "validation" and excluded_count and len(indices) < _MIN_ITEM_COUNT
        if len(indices) and not is_too_small:
            splits[name] = split.select_rows(indices)

    train_indices = np.arange(train.count)
    if "validation" not in splits:
        if validation == "test":
            raise InputError(
                f"the test {plural} of {options.name} are duplicates of training {plural}; use validation=holdout"
            )
        target_count = min(max(2, round(train.count * options.validation_share)), train.count - 2)
        held_out = select_holdout_indices(shuffle_indices(train), train_digests, target_count)
        train_indices = np.delete(train_indices, held_out)
        splits = {"validation": train.select_rows(held_out), **splits}
        selection = "the last" if dataset.is_shuffled else "a fixed random"
        summary = f"validates on {selection} {100 * options.validation_share:g}%"
        if duplicate_count := train.count - count_distinct(train_digests):
            notes.append(f"{duplicate_count:,} are duplicates of other {plural}, and are kept in the same split")
    if options.test_share not in ("auto", 0) and "test" not in splits and validation != "test":
        _validate_item_count(train_digests[train_indices], options, plural)
        target_count = min(max(2, round(train.count * float(options.test_share))), len(train_indices) - 2)
        order = np.random.RandomState(1).permutation(len(train_indices))
        held_out = select_holdout_indices(order, train_digests[train_indices], target_count)
        splits["test"] = train.select_rows(train_indices[held_out])
        train_indices = np.delete(train_indices, held_out)
        summary += f"; tests on a fixed random {100 * float(options.test_share):g}% (data.test_share)"
    return {"train": train.select_rows(train_indices), **splits}, [summary, *notes]


def _compute_split_digests(split: RawSplit, options: DataOptions, first_id: int = 0) -> NDArray[np.uint64]:
    """Return each item's digest. With `allow_overlap`, return IDs from `first_id`, so that all items are distinct."""
    if options.allow_overlap is True:
        return np.arange(first_id, first_id + split.count, dtype=np.uint64)
    chunks = split.iter_chunks(f"Checking {options.name} for duplicates")
    return np.concatenate([compute_digests(chunk) for chunk in chunks])


def _validate_item_count(digests: NDArray[np.uint64], options: DataOptions, plural: str) -> None:
    item_count, distinct_count = len(digests), count_distinct(digests)
    if item_count < _MIN_ITEM_COUNT:
        raise InputError(
            f"data: {options.source} has {item_count} training {plural}, expected at least {_MIN_ITEM_COUNT}"
        )
    if distinct_count < _MIN_ITEM_COUNT:
        hint = ". If they were read as blank, check data.range and data.background" if plural == "images" else ""
        raise InputError(
            f"data: only {distinct_count} of the {item_count:,} training {plural} in {options.source} are distinct, "
            f"expected at least {_MIN_ITEM_COUNT}{hint}"
        )
