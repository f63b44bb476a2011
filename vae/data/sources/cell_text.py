"""The strings that mean missing or true in a table cell, text normalization, and formula escaping."""

import unicodedata

MISSING_TEXT_MARKERS = ("", "?", "na", "n/a", "#n/a", "nan", "null", "<na>", "nat", "\\n")
# In a column of text, the additional markers can be categories.
MISSING_NUMBER_MARKERS = (*MISSING_TEXT_MARKERS, "none", "-", "--", ".", "\N{EN DASH}", "\N{EM DASH}")
TRUE_STRINGS = ("true", "yes", "y", "t", "1", "1.0")
_FORMULA_PREFIXES = ("=", "+", "-", "@")


def normalize_text(text: str) -> str:
    """Convert `text` to Unicode NFC, strip whitespace and zero-width characters, and undo `escape_formula`.

    Keyboards and file systems differ in how they encode the same visible string.
    """
    text = unicodedata.normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ").strip().strip("\u200b\ufeff")
    # A string such as '-1' is quoted, not escaped.
    is_escaped = text.startswith("'") and text[1:].startswith(_FORMULA_PREFIXES) and not text.endswith("'")
    return text[1:] if is_escaped else text


def escape_formula(value: object) -> object:
    """Prefix `value` with an apostrophe if it is a string that a spreadsheet would evaluate as a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(_FORMULA_PREFIXES) else value
