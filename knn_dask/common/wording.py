"""Formatting text, lists and numbers for messages."""

from collections.abc import Sequence
from math import isnan

_MAX_QUOTED_LENGTH = 60


def quoted(value: object) -> str:
    """Quote a user's text, shortened and with control characters made visible."""
    text = str(value)
    return repr(text if len(text) <= _MAX_QUOTED_LENGTH else text[: _MAX_QUOTED_LENGTH - 3] + "...")


def listed(names: Sequence[object], max_shown: int = 8) -> str:
    """Quote the first few `names`, and count the rest."""
    shown = ", ".join(quoted(name) for name in names[:max_shown])
    return shown if len(names) <= max_shown else f"{shown} and {len(names) - max_shown:,} more"


def counted(number: int, noun: str) -> str:
    """Format a count with its noun: '1 row' or '1,200 rows'."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def amount(value: float, sign: str = "") -> str:
    """Format a number to about four significant digits."""
    return f"{value:{sign},.0f}" if 1e3 <= abs(value) < 1e15 else f"{value:{sign}z.4g}"


def percent(share: float) -> str:
    """Format a fraction as a percentage, and NaN as a dash."""
    return "-" if isnan(share) else f"{share:.1%}"
