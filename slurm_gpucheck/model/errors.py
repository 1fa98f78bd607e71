"""Errors that say the tool could not work. None of them is a verdict on a node."""


class GpucheckError(Exception):
    """Shown to the user as one message, with exit code 3 (unknown)."""


class ConfigError(GpucheckError):
    """The config cannot be used; the message names the file and the key."""


class SlurmError(GpucheckError):
    """A Slurm call failed or ran out of time. A write that timed out may still be applied."""
