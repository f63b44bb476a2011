"""Infers from the name of a directory, an array or a column whether it is a split, labels or an identifier."""

import re
from collections.abc import Collection, Iterable
from functools import cache

from vae.data.raw import SplitName

SPLIT_WORDS: dict[str, SplitName] = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validate", "validation", "eval", "evaluation", "dev"], "validation"),
    **dict.fromkeys(["test", "testing", "holdout", "heldout"], "test"),
}
LABEL_WORDS = {"y", "label", "labels", "target", "targets", "class", "classes"}
# These words only describe a dataset, so `test_set` is a split regardless of its siblings.
_DATASET_WORDS = set(
    "x set split data dataset image images img imgs photos pictures samples files folder k "
    "all full small mini extra new old final raw clean noisy aug augmented resized cropped processed "
    "labeled labelled unlabeled unlabelled public private normal".split()
)
# A name with one of these words is a class and not a split: `train_station`, `test_tube`.
_CLASS_NAME_WORDS = set(
    "station stations track tracks platform carriage wagon ticket driver yard depot bridge tunnel crossing wreck "
    "steam freight bullet passenger toy electric diesel tube tubes pattern card chart strip kit paper pilot flight "
    "drive match blood crash pregnancy eye".split()
)
_KNOWN_WORD_PATTERN = "|".join(
    sorted({*SPLIT_WORDS, *LABEL_WORDS, *_DATASET_WORDS}, key=lambda word: (-len(word), word))
)
_LETTERS_PATTERN = re.compile(r"[^\W\d_]+")


def split_into_words(name: str) -> list[str]:
    """Split `name` at non-letters and camel-case boundaries, and return its words in order, in lower case."""
    return _LETTERS_PATTERN.findall(re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())


@cache
def tokenize_name(name: str) -> frozenset[str]:
    """Return the lower-case words of a name such as `x_train`, `trainImages` or `Xtrain`."""
    words: list[str] = []
    for letters in _LETTERS_PATTERN.findall(name):
        known_words = re.findall(_KNOWN_WORD_PATTERN, letters.lower())
        has_only_known_words = "".join(known_words) == letters.lower()
        words += known_words if has_only_known_words else split_into_words(letters)
    return frozenset(words)


def find_split_in_name(name: str) -> SplitName | None:
    """Return the split that a word of `name` refers to, regardless of its other words."""
    return next((split for word, split in SPLIT_WORDS.items() if word in tokenize_name(name)), None)


def infer_sibling_splits(siblings: Collection[str]) -> dict[str, SplitName]:
    """Return the split of each of the directory names `siblings` that is a split.

    An ambiguous name counts as a split, because that choice never trains on held-out items.
    """
    splits = {
        name: split
        for name in siblings
        if (split := find_split_in_name(name)) and not tokenize_name(name) & _CLASS_NAME_WORDS
    }
    remainders = {
        (tokenize_name(name).difference(SPLIT_WORDS, _DATASET_WORDS), split) for name, split in splits.items()
    }
    has_bare_name = any(not remainder for remainder, _ in remainders)  # `Test`, `val2017`
    has_matching_pair = len({remainder for remainder, _ in remainders}) < len(remainders)  # `seg_train` and `seg_test`
    # `train_HR` and `test_LR`
    is_majority = has_train_and_holdout(splits.values()) and len(splits) > len(siblings) / 2
    return splits if has_bare_name or has_matching_pair or is_majority else _infer_concatenated_splits(siblings)


def has_train_and_holdout(splits: Iterable[SplitName]) -> bool:
    """Return whether `splits` include the training split and at least one other."""
    return set(splits) > {"train"}


def _infer_concatenated_splits(siblings: Iterable[str]) -> dict[str, SplitName]:
    """Return the splits of names that differ only in a split word, such as `mnisttrain` and `mnisttest`."""
    splits_by_pattern: dict[str, dict[str, SplitName]] = {}
    for name in siblings:
        if word := next((word for word in sorted(SPLIT_WORDS, key=len, reverse=True) if word in name.lower()), None):
            splits_by_pattern.setdefault(name.lower().replace(word, "*"), {})[name] = SPLIT_WORDS[word]
    return next((splits for splits in splits_by_pattern.values() if has_train_and_holdout(splits.values())), {})


def is_id_column_name(name: str) -> bool:
    """Return whether `name` consists only of words that denote a row identifier."""
    return bool(tokenize_name(name)) and tokenize_name(name) <= {"id", "index", "unnamed"}
