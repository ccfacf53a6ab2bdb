"""One row of a corpus, understood."""

import subprocess
import tempfile
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any, BinaryIO, cast

from harken.corpus.columns import TIME_ROLES, find_ambiguous_span_columns
from harken.corpus.embedded import EmbeddedAudio
from harken.corpus.rows import Command, Row
from harken.corpus.times import parse_seconds, parse_time_column

if TYPE_CHECKING:
    from harken.audio.recording import Recording

SLACK = 0.5  # Seconds by which a corpus may be wrong about where its audio ends.
_MAX_CLIP_PADDING_SECONDS = 2.0
_REPLACED = ("id", "audio_filepath", "text", "speaker", "dialect", "language")


@dataclass(slots=True)
class Utterance:
    """A recording, or the part of one that starts at `offset` seconds and lasts `duration`."""

    row: Row
    """Where it came from, with all its fields."""
    id: str
    audio: str
    """A path, a reference to embedded audio, or a shell command that the user has allowed."""
    text: str | None = None
    offset: float | None = None
    duration: float | None = None
    channel: int | None = None
    """Counted from 0; None mixes them all."""
    speaker: str | None = None
    dialect: str | None = None
    language: str | None = None

    @property
    def length(self) -> float | None:
        """How much to read. Without an offset, a duration only describes the file."""
        return None if self.offset is None else self.duration

    def fit(self, available: float) -> None:
        """Set the duration from the audio file's. A segment may overshoot a little, and is then read to the end."""
        start = self.offset or 0
        end = start + (self.length or 0)
        if self.offset is not None and (start >= available or end > available + SLACK):
            cause = f"{self.id} runs to {end:g} s, but {self.audio} ends at {available:g} s"
            raise self.row.error("bad time", cause)
        is_part = self.offset is None and self.duration is not None and self.duration < available - SLACK
        if is_part and self.row.has_blank_time("offset"):
            cause = f"{self.id} lasts {self.duration:g} s of the {available:g} s of {self.audio}, but has no start time"
            raise self.row.error("bad time", cause)
        if self.offset is None:
            self._check_ambiguous_span(available)
        self.duration = round(min(self.length or available, available - start), 6)

    def _check_ambiguous_span(self, audio_seconds: float) -> None:
        """Raise RowError if columns such as `from` and `to` select a part of the audio, which is thus not yet cut."""
        names = find_ambiguous_span_columns(tuple(self.row.fields))
        if names is None:
            return
        try:
            start, end = (parse_seconds(self.row.fields[name]) for name in names)
        except ValueError, OverflowError:
            return
        if start < end <= audio_seconds + SLACK and end - start < audio_seconds - _MAX_CLIP_PADDING_SECONDS:
            cause = (
                f"the columns {names[0]!r} and {names[1]!r} select {end - start:g} s of the {audio_seconds:g} s of "
                f"{self.audio}; name them start and end, or remove them to read the whole file"
            )
            raise self.row.error("bad time", cause)

    def recording(self, track: int | None = None) -> Recording:
        from harken.audio.recording import Recording

        source = self.run if isinstance(self.audio, Command) else self.audio
        offset = self.offset or 0
        return Recording(source, name=self.audio, offset=offset, length=self.length, channel=self.channel, track=track)

    def run(self) -> BinaryIO:
        """Return the audio file that `audio`, a `Command`, produces."""
        if isinstance(self.audio, EmbeddedAudio):
            return self.audio.open_file()
        file = tempfile.TemporaryFile()  # noqa: SIM115
        result = subprocess.run(self.audio, shell=True, stdin=subprocess.DEVNULL, stdout=file, stderr=subprocess.PIPE)
        if result.returncode:
            file.close()
            last = result.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise self.row.error("unreadable audio", f"the command failed with status {result.returncode}: {last}")
        file.seek(0)
        return cast(BinaryIO, file)

    def manifest_row(self) -> dict[str, Any]:
        """What is understood under NeMo's names, then the row's other fields."""
        known = {"id": self.id, "audio_filepath": self.audio, "offset": self.offset, "duration": self.duration}
        known |= {"text": self.text, "speaker": self.speaker, "dialect": self.dialect, "language": self.language}
        if self.channel is not None:
            known["channel_selector"] = self.channel
        used = _find_replaced_fields(tuple(self.row.fields), tuple(self.row.columns.items()), self.channel is not None)
        fields = {name: value for name, value in known.items() if value is not None}
        # A column that was passed over must not take the place of the one that was chosen.
        return fields | {f"original_{k}" if k in known else k: v for k, v in self.row.fields.items() if k not in used}


@lru_cache(256)
def _find_replaced_fields(
    field_names: tuple[str, ...], columns: tuple[tuple[str, str], ...], has_channel: bool
) -> frozenset[str]:
    """Return the names of a row's fields that `Utterance.manifest_row` writes under NeMo's names instead."""
    names_by_role = dict(columns)
    names = {names_by_role.get(role, role) for role in _REPLACED + TIME_ROLES}
    # ELAN repeats each time in several notations, which would override `offset` and `duration` when read back.
    words_by_name = {name: column.word for name in field_names if (column := parse_time_column(name))}
    replaced_words = {word for name, word in words_by_name.items() if name in names}
    names.update(name for name, word in words_by_name.items() if word in replaced_words)
    if has_channel:
        names.add("channel_selector")
    return frozenset(names)
