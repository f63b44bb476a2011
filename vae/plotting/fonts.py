"""Selection of a font that has the glyphs of a text. Pillow has no font fallback, and would draw boxes."""

import string
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, lru_cache
from importlib.metadata import distribution
from pathlib import Path

from PIL import ImageFont

_ASCII = frozenset(string.printable) - frozenset("\t\n\r\v\f")


class FontSelector:
    """A lookup of fonts for all `texts` of an image. It takes them at once, because scanning the fonts is slow."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._characters_by_font = _scan_fonts(_ASCII.union(*map(_collapse_whitespace, texts)))

    def select_font(self, text: str, size: int) -> tuple[str, ImageFont.FreeTypeFont]:
        """Return the text to draw, and its font. If no font has all its glyphs, the missing ones become escapes."""
        text = _collapse_whitespace(text)
        for font_path, characters in self._characters_by_font.items():
            if characters.issuperset(text):
                return text, _load_font(font_path, size)
        available = self._characters_by_font[_get_default_font_path()]
        escaped = "".join(character if character in available else ascii(character)[1:-1] for character in text)
        return escaped, _load_font(_get_default_font_path(), size)


def _collapse_whitespace(text: str) -> str:
    return " ".join(text.split())


@cache
def _get_default_font_path() -> str:
    return str(distribution("matplotlib").locate_file("matplotlib/mpl-data/fonts/ttf/DejaVuSans.ttf"))


@cache
def _load_font(font_path: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(font_path, size)


@lru_cache(maxsize=8)
def _scan_fonts(characters: frozenset[str]) -> dict[str, frozenset[str]]:
    """Return the subset of `characters` that each font has, with the default font first."""
    default_path = _get_default_font_path()
    if characters == _ASCII:  # avoids importing Matplotlib, which takes a second
        return {default_path: characters}
    characters_by_font = {default_path: _find_supported_characters(default_path, characters)}
    if characters_by_font[default_path] != characters:
        from matplotlib.font_manager import findSystemFonts

        # The shortest file name of a family is usually its regular style. LastResort has a box for every character.
        for font_path in sorted(findSystemFonts(), key=lambda path: (len(Path(path).name), path)):
            if "LastResort" not in font_path:
                with suppress(OSError, RuntimeError):  # an unreadable font file
                    characters_by_font[font_path] = _find_supported_characters(font_path, characters)
    return characters_by_font


def _find_supported_characters(font_path: str, characters: frozenset[str]) -> frozenset[str]:
    from matplotlib.ft2font import FT2Font

    font = FT2Font(font_path)
    return frozenset(character for character in characters if font.scalable and font.get_char_index(ord(character)))
