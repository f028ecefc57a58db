"""How messages quote, list and count."""

from collections.abc import Sequence


def quoted(value: object) -> str:
    """A user's text as a message shows it: short, with control characters made visible."""
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listed(names: Sequence[object], most: int = 8) -> str:
    """The first few of `names`, quoted, and the number of the others."""
    shown = ", ".join(quoted(name) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def counted(number: int, noun: str) -> str:
    """'1 row' or '1,200 rows'."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
