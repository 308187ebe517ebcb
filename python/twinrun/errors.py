"""The classes of twinrun/error.h. Their messages are those of the command."""


class Error(Exception):
    """The base of Twinrun's errors."""


class FileError(Error, OSError):
    """A file is missing, damaged or cannot be written."""


class ModelError(Error):
    """A model is invalid, uses something unsupported, or one of its nodes cannot take the values that reach it."""


class UsageError(Error, ValueError):
    """A wrong name, type, shape or option."""


class StoppedError(Error):
    """The work was cancelled, or went past its limit of time or memory."""
