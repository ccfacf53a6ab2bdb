"""Praat TextGrids. As in the Montreal Forced Aligner, each tier of utterances is one speaker's."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from harken.corpus.transcripts.annotations import remove_known_descriptions
from harken.corpus.transcripts.labels import parse_channel
from harken.corpus.transcripts.turn import Turn, group_into_utterances, merge_turns, sort_by_start
from harken.errors import InputError
from harken.files import read_lines

_KINDS = {
    "utterances": r"segments?|utterances?|sentences?|phrases?|transcri(?:pt|ption)s?|text|tx|ortho(?:graphy)?|speech",
    "words": r"words?|ort(?:-mau)?",
    "other": r"phon(?:em)?es?|syllables?|mau|kan(?:-mau)?|tones?|notes?|comments?|translations?|ft|gloss(?:es)?|ge|mb"
    r"|pos|noises?|events?|misc",
}
_ANY_KIND = "|".join(_KINDS.values())
# `Ann - words` is the Montreal Forced Aligner's and harken's form, and `tx@Ann` is ELAN's.
_TIER_NAMES = (
    re.compile(rf"(?P<kind>{_ANY_KIND})(?P<owner>)", re.IGNORECASE),
    re.compile(r"(?P<kind>[^@]+)@(?P<owner>.+)"),
    re.compile(rf"(?P<owner>.+?)[\s_:-]+(?P<kind>{_ANY_KIND})", re.IGNORECASE),
    re.compile(rf"(?P<kind>{_ANY_KIND})\s*[_:-]\s*(?P<owner>.+)", re.IGNORECASE),
)
_SILENCE_LABELS = frozenset(["sp", "spn", "<sil>", "<eps>", "<p:>", "<p>", "{sl}", "#", "_", "sil"])
_MIN_DISTINCT_SPAN_FRACTION = 0.9  # Tiers that share more of their intervals annotate the same speech.


class _Tier(NamedTuple):
    name: str
    kind_name: str
    owner: str | None
    """The speaker or channel in `name`; all of `name` if it names no kind."""
    intervals: list[tuple[float, float, str]]

    @property
    def kind(self) -> str:
        kinds = (kind for kind, pattern in _KINDS.items() if re.fullmatch(pattern, self.kind_name, re.IGNORECASE))
        return next(kinds, "utterances")


def read_textgrid(path: Path, encoding: str, tier_names: str | None) -> list[Turn]:
    """Return the turns of a TextGrid. `tier_names`, separated by commas, overrides the choice of tiers."""
    tiers = _read_tiers(path, encoding)
    filled = [tier for tier in tiers if tier.intervals]
    selected = _select_named_tiers(tiers, tier_names) if tier_names else _select_speech_tiers(filled)
    spans = [(start, end) for tier in selected for start, end, _ in tier.intervals]
    if (filled and not selected) or len(set(spans)) < _MIN_DISTINCT_SPAN_FRACTION * len(spans):
        names = ", ".join(tier.name for tier in filled)
        raise InputError(f"{path}: say with --text-column which tier is the transcript: {names}")

    # The name of a file's only tier is a description as often as it is a speaker.
    speech_tier_count = len(selected if tier_names else _select_speech_tiers(tiers))
    turns: list[Turn] = []
    for tier in selected:
        channel = parse_channel(tier.owner)
        speaker = tier.owner if not channel and (speech_tier_count > 1 or tier.kind_name) else None
        tier_turns = [Turn(label, start, end, speaker, channel) for start, end, label in tier.intervals]
        if tier.kind != "words":
            turns += tier_turns
        elif len(selected) > 1:
            turns += group_into_utterances(tier_turns)
        elif tier_turns:
            turns.append(Turn(merge_turns(tier_turns).text, speaker=speaker, channel=channel))
    return sort_by_start(turns)


def _read_tiers(path: Path, encoding: str) -> list[_Tier]:
    from praatio.utilities.textgrid_io import parseTextgridStr

    content = "".join(f"{line}\n" for line in read_lines(path, encoding))
    try:
        return [
            _build_tier(tier["name"], list(tier["entries"]))
            for tier in parseTextgridStr(content)["tiers"]
            if tier["class"] == "IntervalTier"
        ]
    except Exception as error:  # praatio lets out whatever its parser trips on.
        raise InputError(f"{path}: cannot be read as a TextGrid ({error!r:.100})") from error


def _build_tier(name: str, entries: Sequence[tuple[str, str, str]]) -> _Tier:
    intervals = []
    for start, end, label in entries:
        text = remove_known_descriptions(" ".join(label.split()))
        if text and text.lower() not in _SILENCE_LABELS:
            intervals.append((float(start), float(end), text))
    match = next(filter(None, (pattern.fullmatch(name.strip()) for pattern in _TIER_NAMES)), None)
    if match is None:
        return _Tier(name, "", name.strip() or None, intervals)
    return _Tier(name, match["kind"], match["owner"] or None, intervals)


def _select_named_tiers(tiers: Sequence[_Tier], tier_names: str) -> list[_Tier]:
    requested = {name.strip().casefold() for name in (tier_names, *tier_names.split(","))}
    by_name = [tier for tier in tiers if tier.name.strip().casefold() in requested]
    return by_name or [tier for tier in tiers if tier.kind_name.casefold() in requested]


def _select_speech_tiers(tiers: Sequence[_Tier]) -> list[_Tier]:
    """Return the tiers of utterances, or those of words if there are none."""
    utterance_tiers = [tier for tier in tiers if tier.kind == "utterances"]
    return utterance_tiers or [tier for tier in tiers if tier.kind == "words"]
