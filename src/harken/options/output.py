"""Options for the output of `harken transcribe`."""

from dataclasses import dataclass, fields

from harken.options.base import Format, Options, option


@dataclass(frozen=True)
class OutputOptions(Options):
    """Where transcripts go, and in what form."""

    format: Format | None = option(None, "txt unless the output's extension says otherwise", "-f")
    output: str | None = option(None, "a file if it ends in a format's extension, else a folder", "-o", "PATH")
    overwrite: bool = option(False, "redo finished files, and replace files that were edited or made elsewhere")
    ray: str | None = option(None, "spread the work over a Ray cluster: HOST:PORT, auto or local", metavar="ADDRESS")


def list_changed_flags(options: Options) -> list[str]:
    """Return the flag of each field of `options` that differs from its default."""
    changed_names = [field.name for field in fields(options) if getattr(options, field.name) != field.default]
    return ["--" + name.replace("_", "-") for name in changed_names]
