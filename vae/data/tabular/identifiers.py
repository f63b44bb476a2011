"""Detection of identifier and code columns, whose values are not quantities even if they are numeric."""

import re
from collections.abc import Collection
from itertools import islice

from vae.data.sources.split_names import is_id_column_name, split_into_words

MAX_LOW_CARDINALITY = 20
_ID_WORDS = ("id", "uuid", "guid", "identifier", "ssn", "mrn")
_ENTITY_WORDS = set(
    "patient subject participant person customer client user member employee student account serial "
    "order invoice phone telephone passport".split()
)
_NUMBER_WORDS = {"no", "nr", "num", "number", "code", "key", "ref", "name"}
_CODE_WORDS = {"zip", "zipcode", "postal", "postcode", "plz", "fips", "icd", "sku", "barcode", "isbn", "naics"}
_EMAIL_OR_UUID = re.compile(r"[^@\s]+@[^@\s]+\.\w+|[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
_WORD_ENDING_IN_ID = re.compile(r"(aid|oid|acid|lipid|fluid|liquid|solid|valid|grid|rapid|vid|humid|^[bklm]id)$")
_PATTERN_SAMPLE_SIZE = 100


def is_identifier(name: str, distinct_count: int, value_count: int, strings: Collection[str] = ()) -> bool:
    """Return whether a column of integers or strings holds identifiers, which may repeat.

    Args:
        name: The column's name.
        distinct_count: The number of distinct values.
        value_count: The total number of values.
        strings: The distinct values, if they are strings.
    """
    if any(map(_EMAIL_OR_UUID.fullmatch, islice(strings, _PATTERN_SAMPLE_SIZE))):
        return True
    name_words = split_into_words(name)
    if is_id_column_name(name) and name_words[-1] != "id":  # a column named "index" may be a measurement
        return distinct_count > max(MAX_LOW_CARDINALITY, value_count / 2) or distinct_count == value_count
    has_entity_name = bool(name_words) and name_words[0].removesuffix("id") in _ENTITY_WORDS
    if has_id_name(name) and (has_entity_name or name_words[0] in _ID_WORDS) and name_words[-1].endswith(_ID_WORDS):
        return distinct_count > 2
    is_entity_number = has_entity_name and set(name_words[1:]) <= _NUMBER_WORDS
    return (has_id_name(name) or is_entity_number) and distinct_count > MAX_LOW_CARDINALITY


def has_id_name(name: str) -> bool:
    """Return whether a column's `name` suggests an identifier, as `store_id`, `id_client` and `USUBJID` do."""
    name_words = split_into_words(name)
    has_id_suffix = bool(name_words) and name_words[-1].endswith("id") and not _WORD_ENDING_IN_ID.search(name_words[-1])
    return has_id_suffix or not set(name_words).isdisjoint(_ID_WORDS)


def has_code_name(name: str) -> bool:
    """Return whether a column's `name` suggests a code.

    `zip`, `icd9` and `area_code` do. `zip_population` and `lines_of_code` do not.
    """
    name_words = split_into_words(name)
    return bool(name_words) and (name_words[-1] in _CODE_WORDS or (name_words[-1] == "code" and "of" not in name_words))
