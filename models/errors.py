"""The zoo's own error."""


class ZooError(Exception):
    """A failure that its one-line message explains in full."""
