"""The two errors that users see. Their messages say what was wrong, where, and what to do."""


class ConfigError(ValueError):
    """A wrong call or config, found before any work is done. Commands exit with status 2."""


class RunError(RuntimeError):
    """A run could not go on. Commands exit with status 1."""


class DivergedError(RunError):
    """The loss or the weights are no longer finite."""
