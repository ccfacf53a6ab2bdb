"""Counts in messages."""

from harken.text.display import format_count

_MIN_PARAMETERS_IN_MILLIONS = 100_000


def format_parameter_count(count: int) -> str:
    if count < _MIN_PARAMETERS_IN_MILLIONS:
        return format_count(count, "parameter")
    return f"{count / 1e6:.1f} million parameters"
