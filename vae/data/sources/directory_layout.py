"""Infers whether each subdirectory of a dataset is a split, a class or only a wrapper around others."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from vae.data.raw import SplitName
from vae.data.sources.split_names import has_train_and_holdout, infer_sibling_splits
from vae.errors import InputError

Subdirectory = tuple[str, ...]  # the parts of a path, relative to the root
_NO_SPLITS_HINT = "data.splits=none reads every directory as a class"


class DirectoryRole(NamedTuple):
    """The split and the class label of the items in one subdirectory."""

    split: SplitName
    label: str | None


def infer_directory_roles(
    root: Path, first_files: dict[Subdirectory, Path], should_infer_splits: bool
) -> dict[Subdirectory, DirectoryRole]:
    """Infer the split and the label of each subdirectory that contains items.

    Args:
        root: The dataset's directory.
        first_files: One file of each such subdirectory, for messages.
        should_infer_splits: Whether directories named like splits, at any depth, are splits.

    Raises:
        InputError: If the splits lack a training set, exclude some files, or have several directories for one split.
    """
    split_directories = _find_split_directories(first_files) if should_infer_splits else {}
    if not split_directories or _is_train_a_class(split_directories, first_files):
        split_directories = {}
    else:
        _validate_split_directories(root, split_directories, first_files)
    # An archive often extracts into a directory of the same name: seg_train/seg_train/forest
    children = _list_children(first_files)
    doubled_directories = {directory for directory in split_directories if children.get(directory) == [directory[-1]]}
    splits: dict[Subdirectory, SplitName] = {}
    label_parts = {subdirectory: subdirectory for subdirectory in first_files}
    for subdirectory in first_files:
        if split_directory := _find_enclosing_split_directory(subdirectory, split_directories):
            splits[subdirectory] = split_directories[split_directory]
            outer_parts = tuple(name for name in split_directory[:-1] if not infer_sibling_splits([name]))
            label_parts[subdirectory] = (
                outer_parts + subdirectory[len(split_directory) + (split_directory in doubled_directories) :]
            )
    wrapper_depth = len(_get_common_prefix(label_parts.values()))
    return {
        subdirectory: DirectoryRole(splits.get(subdirectory, "train"), next(iter(parts[wrapper_depth:]), None))
        for subdirectory, parts in label_parts.items()
    }


def _get_common_prefix(subdirectories: Iterable[Subdirectory]) -> Subdirectory:
    """Return the deepest directory that contains all `subdirectories`."""
    levels = takewhile(lambda names: len(set(names)) == 1, zip(*subdirectories, strict=False))
    return tuple(names[0] for names in levels)


def _list_children(subdirectories: Iterable[Subdirectory]) -> dict[Subdirectory, list[str]]:
    """Return the child names of each directory. A parent precedes its children."""
    children: dict[Subdirectory, dict[str, None]] = defaultdict(dict)
    for subdirectory in subdirectories:
        for depth, name in enumerate(subdirectory):
            children[subdirectory[:depth]][name] = None
    return {parent: list(names) for parent, names in children.items()}


def _find_split_directories(subdirectories: Iterable[Subdirectory]) -> dict[Subdirectory, SplitName]:
    """Return the outermost directories that are named as splits, except wrappers such as `train_test/`."""
    splits_by_parent = {parent: infer_sibling_splits(names) for parent, names in _list_children(subdirectories).items()}
    split_parents = [parent for parent, splits in splits_by_parent.items() if has_train_and_holdout(splits.values())]
    wrappers = {parent[:end] for parent in split_parents for end in range(len(parent) + 1)}
    split_directories: dict[Subdirectory, SplitName] = {}
    for parent, splits in splits_by_parent.items():
        if not _find_enclosing_split_directory(parent, split_directories):
            for name, split in splits.items():
                is_held_out = split != "train" and has_train_and_holdout(splits.values())
                if is_held_out or (*parent, name) not in wrappers:
                    split_directories[*parent, name] = split
    return split_directories


def _find_enclosing_split_directory(
    subdirectory: Subdirectory, split_directories: Collection[Subdirectory]
) -> Subdirectory | None:
    return next(
        (subdirectory[:end] for end in range(1, len(subdirectory) + 1) if subdirectory[:end] in split_directories), None
    )


def _is_train_a_class(
    split_directories: dict[Subdirectory, SplitName], subdirectories: Collection[Subdirectory]
) -> bool:
    """Return whether `train` is a class: no split is held out, and it has sibling classes or is nested deeper."""
    if set(split_directories.values()) != {"train"}:
        return False
    class_depth = len(_get_common_prefix(subdirectories)) + 1
    is_one_level = all(len(subdirectory) == class_depth for subdirectory in subdirectories)
    return is_one_level or all(len(directory) > class_depth for directory in split_directories)


def _validate_split_directories(
    root: Path, split_directories: dict[Subdirectory, SplitName], first_files: dict[Subdirectory, Path]
) -> None:
    example = root.joinpath(*next(iter(split_directories)))
    if "train" not in split_directories.values():
        raise InputError(
            f"{example} is named as a held-out split, but {root} has no train directory. "
            f"Set data.source to the training directory, or rename that to train; {_NO_SPLITS_HINT}"
        )
    for subdirectory, file in first_files.items():
        if not _find_enclosing_split_directory(subdirectory, split_directories):
            raise InputError(
                f"{example} is a split, but {file} is in none of train, val and test. "
                f"Move it, or set data.source to the train directory; {_NO_SPLITS_HINT}"
            )
    names: dict[tuple[Subdirectory, SplitName], str] = {}
    for directory, split in split_directories.items():
        if (other_name := names.setdefault((directory[:-1], split), directory[-1])) != directory[-1]:
            raise InputError(
                f"{root.joinpath(*directory[:-1])} has more than one directory for the {split} split: "
                f"{other_name} and {directory[-1]}. Set data.source to one of them; {_NO_SPLITS_HINT}"
            )
