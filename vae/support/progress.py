"""The progress bar for slow data loading. It is the only terminal output of `vae`."""

from collections.abc import Iterable, Iterator


def iter_with_progress[Item](items: Iterable[Item], count: int, description: str) -> Iterator[Item]:
    """Yield `items`, with a progress bar of `count` steps on stderr if that is a terminal or a notebook."""
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import track

    console = Console(stderr=True)
    is_interactive = console.is_terminal or console.is_jupyter
    yield from track(items, escape(description), count, console=console, transient=True, disable=not is_interactive)
