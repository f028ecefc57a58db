"""The failures that commands report in one sentence, without a traceback."""


class InputError(ValueError):
    """A mistake in the user's data or options. The message names the cause and the remedy."""

    exit_status = 2


class RunError(RuntimeError):
    """Sound input that could not be processed: a lost cluster, for example."""

    exit_status = 1
