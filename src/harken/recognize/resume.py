"""What a journal records about a transcript, and whether that transcript is still valid for an input."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any

from harken import __version__
from harken.corpus.embedded import EmbeddedAudio
from harken.corpus.identity import fingerprint_audio
from harken.corpus.rows import Command
from harken.corpus.utterance import Utterance
from harken.file_digests import get_file_digest, get_stat_signature
from harken.models.identity import ModelIdentity, identify_model
from harken.options import ModelOptions, TranscribeOptions
from harken.output_policy import JournalEntry, hash_bytes
from harken.recognize.inputs import STDIN
from harken.recognize.transcript import Transcript

# A warning with a slash, a quotation mark or a non-ASCII letter may contain a path or the user's text.
_STORABLE_WARNING = re.compile(r"(?:[\w ,.;:()%=-]|(?<=\w)'(?=\w))*", re.ASCII)
_WITHHELD_WARNING = "had a warning when it was transcribed; --overwrite transcribes it again and shows it"


class RunIdentity:
    """The models and options of a run, by content. Nothing is hashed until a journal needs it."""

    def __init__(self, model_options: ModelOptions, options: TranscribeOptions) -> None:
        self._model_options = model_options
        self._options = options
        self._commits_by_models: dict[tuple[str, ...], dict[str, str]] = {}

    @cached_property
    def digest(self) -> str | None:
        """None if an option names a pipe, whose content cannot be compared."""
        file_digests = {name: get_file_digest(name) for name in self._options.files}
        if None in file_digests.values():
            return None
        values = _get_changed_values(self._options) | _get_changed_values(self._model_options)
        for name in ("lm", "hotwords", "lexicon", "rescore_lm"):
            if values.get(name) in file_digests:
                values[name] = file_digests[values[name]]
        if self._options.spelling:
            values["spelling"] = get_file_digest(self._options.spelling) or self._options.spelling
        if self._options.punctuate not in (None, "none"):
            del values["punctuate"]
        values["model"] = [model.digest for model in self._models]
        values.pop("threads", None)
        return hash_bytes(ascii([__version__, sorted(values.items())]).encode())

    def has_same_commits(self, commits: dict[str, str]) -> bool:
        return all(model.has_same_commits(commits) for model in self._models)

    def get_commits(self, transcript: Transcript) -> dict[str, str]:
        """Return the cached commits. They are read again after the first use of a model, which may download it."""
        if transcript.models not in self._commits_by_models:
            commits = {name: commit for model in self._identify_models() for name, commit in model.commits.items()}
            self._commits_by_models[transcript.models] = commits
        return self._commits_by_models[transcript.models]

    @cached_property
    def _models(self) -> list[ModelIdentity]:
        return self._identify_models()

    def _identify_models(self) -> list[ModelIdentity]:
        models = [identify_model(self._model_options.model, self._options.task)]
        if self._options.punctuate and self._options.punctuate != "none":
            path = Path(self._options.punctuate)
            dialect_paths = [other for other in path.parent.glob("*-*") if other.name.startswith(f"{path.name}-")]
            models += map(identify_model, [self._options.punctuate, *sorted(map(str, dialect_paths))])
        return models


def _get_changed_values(options: ModelOptions | TranscribeOptions) -> dict[str, Any]:
    """Return the options that differ from their defaults, so that a new option leaves old journals valid."""
    values = {option.name: (getattr(options, option.name), option.default) for option in fields(options)}
    return {name: value for name, (value, default) in values.items() if value != default}


@dataclass(eq=False)
class OutputEntry:
    """One input's part of the output."""

    name: str
    """The relative path of its output file, without an extension."""
    utterance: Utterance
    run: RunIdentity
    render_arguments: Sequence[object]
    """Everything besides the transcript that determines its text in the output."""
    _initial_signature: object = field(default=None, init=False)

    def start_tracking(self) -> None:
        """Fix the models, options and audio that the transcript will be recorded under. Call it before decoding."""
        self._initial_signature = get_stat_signature(self.utterance.audio)
        _ = self.run.digest

    @cached_property
    def key(self) -> str | None:
        """The digest of everything that determines the text, except the audio."""
        if self.run.digest is None:
            return None
        utterance = self.utterance
        selection = [utterance.offset, utterance.length, utterance.channel, utterance.language, utterance.dialect]
        return hash_bytes(ascii([self.run.digest, selection, self.render_arguments]).encode())

    @cached_property
    def audio_fingerprint(self) -> str | None:
        return None if self.utterance.audio == STDIN else fingerprint_audio(self.utterance)

    def get_location(self, output_directory: Path) -> str | None:
        """Return the digest of where the audio is, or None for a pipe, which has other audio each time."""
        audio = self.utterance.audio
        if isinstance(audio, EmbeddedAudio):
            audio = audio.with_container_path(os.path.abspath(audio.container_path)).removesuffix(audio.digest)
        elif not isinstance(audio, Command):
            if audio in (STDIN, "") or (os.path.exists(audio) and not os.path.isfile(audio)):
                return None
            audio = os.path.abspath(audio)
        offset = self.utterance.offset
        return hash_location(audio if offset is None else f"{audio} from {offset} s", output_directory)

    def is_same_recording(self, stored: JournalEntry, output_directory: Path) -> bool:
        """Return whether `stored` is of the audio at this location, or of identical audio elsewhere."""
        if stored.get("location") and stored["location"] == self.get_location(output_directory):
            return True
        return self._has_same_audio(stored)

    def is_up_to_date(self, stored: JournalEntry) -> bool:
        """Return whether transcribing this input again would give the text that `stored` records."""
        if self.key is None or stored.get("key") != self.key:
            return False
        return self.run.has_same_commits(stored.get("commits", {})) and self._has_same_audio(stored)

    def describe_result(self, transcript: Transcript, output_directory: Path) -> JournalEntry:
        """Return the journal fields of `transcript`. They contain no path and no text."""
        audio_fingerprint = self.audio_fingerprint
        if get_stat_signature(self.utterance.audio) != self._initial_signature:
            audio_fingerprint = None  # The file changed during the run, so the transcript may be of either version.
        details: JournalEntry = {
            "location": self.get_location(output_directory),
            "audio": audio_fingerprint,
            "key": None if transcript.is_degraded else self.key,  # No key matches None, so the next run does it again.
        }
        if commits := self.run.get_commits(transcript):
            details["commits"] = commits
        if transcript.warnings:
            details["warnings"] = [_get_storable_warning(warning) for warning in transcript.warnings]
        return details

    def _has_same_audio(self, stored: JournalEntry) -> bool:
        return stored.get("audio") is not None and stored["audio"] == self.audio_fingerprint


def hash_location(source: str, output_directory: Path) -> str:
    """Return the digest of an absolute path or a command. A path counts from `output_directory`, so both may move."""
    if os.path.isabs(source) and Path(source).drive == output_directory.drive:
        source = os.path.relpath(source, output_directory)
    return hash_bytes(ascii(str(source)).encode())


def _get_storable_warning(warning: str) -> str:
    return warning if _STORABLE_WARNING.fullmatch(warning) else _WITHHELD_WARNING
