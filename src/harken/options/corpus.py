"""Options for reading and converting a corpus."""

from dataclasses import dataclass
from typing import Literal

from harken.errors import UsageError
from harken.options.base import Options, option, overwrite_option


@dataclass(frozen=True)
class CorpusOptions(Options):
    """How to read a corpus, where its own files do not say."""

    encoding: str = option("utf-8", "of text files that are not Unicode, such as cp874", metavar="NAME")
    audio_column: str | None = option(None, "the column of audio files, if its name is unusual", metavar="C")
    text_column: str | None = option(None, "the column, or the TextGrid tier, of transcripts", metavar="C")
    id_column: str | None = option(None, "the column of utterance ids", metavar="C")
    speaker_column: str | None = option(None, "the column of speakers", metavar="C")
    dialect_column: str | None = option(None, "the column of dialects", metavar="C")
    audio_dir: str | None = option(None, "the folder that audio paths start from", metavar="DIR")
    subset: str | None = option(None, "read only this part, such as train or XS", metavar="NAME")
    name_pattern: str | None = option(None, "take fields from file names, as in '{dialect}_*'", metavar="PATTERN")
    allow_commands: bool = option(False, "run the shell commands that a Kaldi or Lhotse corpus gives as audio")

    def __post_init__(self) -> None:
        try:
            "".encode(self.encoding)
        except LookupError as error:
            raise UsageError(f"{self.encoding} is not a text encoding") from error

    @property
    def chosen_columns(self) -> tuple[tuple[str, str], ...]:
        """Each role whose column was named, with that name."""
        names = {"audio_filepath": self.audio_column, "text": self.text_column, "id": self.id_column}
        names |= {"speaker": self.speaker_column, "dialect": self.dialect_column}
        return tuple((role, str(name)) for role, name in names.items() if name)


@dataclass(frozen=True)
class ConvertOptions(Options):
    to: Literal["jsonl", "kaldi", "lhotse"] = option("jsonl", "the form to write (default: jsonl)")
    overwrite: bool = overwrite_option()
