"""Renders the manual's `math` code blocks as MathML at build time, so that the site needs no script for formulas."""

from latex2mathml.converter import convert


def render_math(source: str, *_args: object, **_kwargs: object) -> str:
    """Convert the LaTeX `source` of one block to HTML. zensical.toml registers this as a SuperFences formatter."""
    mathml = convert(source, display="block").replace("<mi>log</mi>", '<mo lspace="0.17em" rspace="0.17em">log</mo>')
    return f'<div class="formula">{mathml}</div>'
