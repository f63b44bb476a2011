"""Output streams: results go to stdout, messages to stderr, and the output of libraries to a log file."""

import errno
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import override

from rich.console import Console, RenderableType

from vae.support.patching import patch_attribute


class _Console(Console):
    """A console that interprets no markup in its text, and that does not exit on a broken pipe."""

    def __init__(self, stderr: bool) -> None:
        super().__init__(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True, force_jupyter=False)

    @override
    def on_broken_pipe(self) -> None:
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())  # so that no later write or flush fails


stdout_console, stderr_console = _Console(stderr=False), _Console(stderr=True)


class _ConsoleLogHandler(logging.Handler):
    @override
    def emit(self, record: logging.LogRecord) -> None:
        print_message(record.getMessage())


def configure_logging() -> None:
    """Print the messages of the logger `sweep` to stderr, without propagating them to the root logger."""
    logger = logging.getLogger("sweep")
    if not logger.handlers:
        logger.addHandler(_ConsoleLogHandler())
        logger.setLevel(logging.INFO)
        logger.propagate = False


def is_interactive_terminal() -> bool:
    """Return whether stderr supports cursor movement. A notebook supports color, but not that."""
    return stderr_console.is_terminal and stderr_console.file.isatty()


def print_message(*lines: str) -> None:
    """Print progress, warnings or errors to stderr."""
    _print_to_console(stderr_console, *lines)


def print_result(*renderables: RenderableType) -> None:
    """Print a command's results to stdout."""
    _print_to_console(stdout_console, *renderables)


def _print_to_console(console: Console, *renderables: RenderableType) -> None:
    with ignore_terminal_hangup(console):
        for renderable in renderables:
            console.print(_escape_unprintable(renderable) if isinstance(renderable, str) else renderable)


@contextmanager
def ignore_terminal_hangup(console: Console) -> Iterator[None]:
    """Suppress the I/O error from a closed terminal, and discard all later output of `console`."""
    try:
        yield
    except OSError as error:
        if error.errno != errno.EIO:
            raise
        console.on_broken_pipe()


def _escape_unprintable(text: str) -> str:
    return "".join(char if char.isprintable() or char == "\n" else repr(char)[1:-1] for char in text)


@contextmanager
def redirect_output(log_path: Path) -> Iterator[None]:
    """Redirect stdout and stderr to the log file, except for `stderr_console`.

    This redirects the file descriptors, since Ray's native code writes to them too.
    """
    sys.stdout.flush()
    original_stdout_fd = os.dup(1)
    with (
        os.fdopen(os.dup(2), "w", encoding=stderr_console.encoding, errors="replace") as original_stderr,
        log_path.open("a", buffering=1, errors="replace") as log_file,
    ):
        stderr_console.file = original_stderr if sys.stderr is sys.__stderr__ else sys.stderr
        try:
            os.dup2(log_file.fileno(), 1)
            os.dup2(log_file.fileno(), 2)
            # A notebook's streams bypass the descriptors, and Ray's log handlers keep references to those streams.
            patched_handlers = patch_attribute(logging.getLogger("ray"), "handlers", [logging.StreamHandler(log_file)])
            with redirect_stdout(log_file), redirect_stderr(log_file), patched_handlers:
                yield
        finally:
            with suppress(OSError):
                sys.stdout.flush()
            os.dup2(original_stdout_fd, 1)
            os.dup2(original_stderr.fileno(), 2)
            os.close(original_stdout_fd)
            stderr_console.file = None  # type: ignore[assignment]
