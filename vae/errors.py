"""Exceptions that the CLI prints as a message, without a traceback."""


class VaeError(Exception):
    """The base class of this package's exceptions. The message explains the cause."""


class InputError(VaeError):
    """An argument, a spec or the input data is invalid."""


class CheckpointError(VaeError):
    """A checkpoint is missing, corrupt or of an unknown format."""


class WriteError(VaeError):
    """A file could not be written, for example because the disk is full."""
