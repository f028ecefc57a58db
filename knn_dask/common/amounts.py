"""How messages show a measured number."""

from math import isnan


def amount(value: float, sign: str = "") -> str:
    """A number in the user's own unit, to about four digits."""
    return f"{value:{sign},.0f}" if 1e3 <= abs(value) < 1e15 else f"{value:{sign}z.4g}"


def percent(share: float) -> str:
    """A dash for a share of nothing."""
    return "-" if isnan(share) else f"{share:.1%}"
