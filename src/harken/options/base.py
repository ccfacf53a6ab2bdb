"""The base class and the field constructors of all option groups."""

from dataclasses import dataclass, field, fields
from typing import Any, Literal, Self, get_args, get_origin

from harken.errors import UsageError

Precision = Literal["auto", "int8", "bf16", "fp32"]
Device = Literal["auto", "cpu", "cuda", "mps"]
Format = Literal["txt", "srt", "vtt", "tsv", "json", "jsonl", "ctm", "textgrid"]


def option(default: Any, help: str, short: str | None = None, metavar: str | None = None) -> Any:
    return field(default=default, metadata={"help": help, "short": short, "metavar": metavar})


def overwrite_option() -> Any:
    """Return the `overwrite` field of a command that writes files."""
    return option(False, "replace output files that were edited, or that another program wrote")


def choices(annotation: Any) -> tuple[Any, ...]:
    """The values that a Literal, or an optional one, allows; empty for any other type."""
    if get_origin(annotation) is Literal:
        return get_args(annotation)
    return tuple(value for part in get_args(annotation) for value in choices(part))


@dataclass(frozen=True)
class Options:
    def __post_init__(self) -> None:
        for declared in fields(self):
            value, allowed = getattr(self, declared.name), choices(declared.type)
            if allowed and value not in (*allowed, declared.default):
                raise UsageError(f"{declared.name} must be one of {', '.join(allowed)}, not {value!r}")

    @classmethod
    def take(cls, given: dict[str, Any]) -> Self:
        """Make these options from the entries of `given` that name them, and remove those entries."""
        return cls(**{f.name: given.pop(f.name) for f in fields(cls) if f.name in given})
