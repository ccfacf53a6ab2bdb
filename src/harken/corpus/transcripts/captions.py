"""Captions: who speaks in each cue, and which of its text is speech."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from harken.corpus.transcripts.annotations import remove_annotations
from harken.corpus.transcripts.cues import Cue, parse_cues, remove_markup, remove_repeats, split_line_breaks
from harken.corpus.transcripts.labels import Line, find_labels, is_name, is_role, parse_channel, remove_qualifier
from harken.corpus.transcripts.turn import Turn, sort_by_start
from harken.errors import InputError

_VOICE_TAG = re.compile(r"<v(?:\.[^\s<>]*)?\s+([^<>]*)>")
_CHEVRONS = re.compile(r"(?:^|(?<=\s))>{2,}")
# A hyphen before a digit is a minus sign.
_LEADING_DASH = re.compile(r"(?:[‐–—]|-(?![\d-]))\s*")
_INNER_DASH = re.compile(r"(?<=[.!?…\])])\s+[-‐–—]\s*(?=\D)")
_MIN_OVERLAPPING_FRACTION = 0.5  # Of the cues. From here on, overlap is a display style and not simultaneous speech.


@dataclass(frozen=True, slots=True)
class _Fragment:
    """A line of a cue, or the part of a line between two changes of speaker."""

    cue_index: int
    line: Line
    voice: str | None


def parse_captions(lines: Sequence[str], name: str) -> list[Turn]:
    """Return the turns in the `lines` of a WebVTT, SRT or SBV file. `name` is used in error messages."""
    return _build_turns(parse_cues(lines, name))


def parse_substation(lines: Sequence[str], name: str) -> list[Turn]:
    """Return the turns in the `lines` of an ASS or SSA file. `name` is used in error messages."""
    import pysubs2

    try:
        events = pysubs2.SSAFile.from_string("\n".join(lines))
    except (pysubs2.Pysubs2Error, ValueError) as error:
        raise InputError(f"{name}: cannot be read as SubStation subtitles ({error})") from error
    cues = []
    for event in events.get_text_events():
        voice_tag = f"<v {event.name}>" if event.name else ""
        text = re.sub(r"\{[^{}]*\}", "", event.text)  # Braces also enclose comments.
        cues.append(Cue(event.start / 1000, event.end / 1000, split_line_breaks(voice_tag + text)))
    return _build_turns(cues)


def _build_turns(all_cues: Sequence[Cue]) -> list[Turn]:
    cues = _label_name_lines(remove_repeats(sorted(all_cues, key=lambda cue: cue.start)))
    fragments = [fragment for index, cue in enumerate(cues) for fragment in _split_cue(cue, index)]
    labels = find_labels([fragment.line for fragment in fragments], is_caption=True)

    turns: list[Turn] = []
    speaker = None
    previous_voice = None
    for fragment, label in zip(fragments, labels, strict=True):
        line = fragment.line
        if fragment.voice and label and label.name != fragment.voice:
            label = None  # The voice tag names the speaker, so the colon is punctuation.
        if fragment.voice or label:
            speaker = fragment.voice or (remove_qualifier(label.name) if label else None)
        elif line.follows_marker or previous_voice:
            speaker = None
        text = label.speech if label else line.text
        if line.starts_block or line.follows_marker or label or fragment.voice != previous_voice:
            cue = cues[fragment.cue_index]
            channel = parse_channel(speaker)
            turns.append(Turn(text, cue.start, cue.end, None if channel else speaker, channel))
        else:
            turns[-1] = replace(turns[-1], text=f"{turns[-1].text} {text}")
        previous_voice = fragment.voice

    spoken = (replace(turn, text=remove_annotations(turn.text.strip(), is_caption=True)) for turn in turns)
    return _remove_display_overlap(sort_by_start(turn for turn in spoken if turn.text))


def _label_name_lines(cues: list[Cue]) -> list[Cue]:
    """If every cue starts with a line that is only a name, as in Teams' text export, turn it into a voice tag."""
    if len(cues) < 2 or any(len(cue.lines) < 2 for cue in cues):
        return cues
    names = Counter(cue.lines[0] for cue in cues)
    is_recurring = len(names) < len(cues)
    if not is_recurring or not all((is_name(name) or is_role(name)) and name[-1].isalnum() for name in names):
        return cues
    if any(":" in name or name.lower() == name.upper() or name.isupper() for name in names):
        return cues  # Such a line shows no sign of being a name.
    return [replace(cue, lines=[f"<v {cue.lines[0]}>{cue.lines[1]}", *cue.lines[2:]]) for cue in cues]


def _split_cue(cue: Cue, cue_index: int) -> Iterator[_Fragment]:
    voice = None
    starts_block = True
    follows_marker = False
    for raw_line in cue.lines:
        # The split alternates between text and the name in a voice tag.
        for index, part in enumerate(_VOICE_TAG.split(raw_line)):
            if index % 2:
                voice = remove_markup(part) or None
                continue
            for has_marker, text in _split_at_markers(remove_markup(part)):
                follows_marker = follows_marker or has_marker
                if text:
                    yield _Fragment(cue_index, Line(text, starts_block, follows_marker), voice)
                    starts_block = False
                    follows_marker = False


def _split_at_markers(text: str) -> Iterator[tuple[bool, str]]:
    """Yield each part of `text`, with whether `>>` or a dash before it marks a change of speaker."""
    for index, part in enumerate(_CHEVRONS.split(text)):
        if dash := _LEADING_DASH.match(part.strip()):
            for dashed_part in _INNER_DASH.split(part.strip()[dash.end() :]):
                yield True, dashed_part
        else:
            yield index > 0, part.strip()


def _remove_display_overlap(turns: list[Turn]) -> list[Turn]:
    """End each turn where the next starts, if most stay on the screen beyond that, as in YouTube's SRT files."""
    if any(turn.speaker or turn.channel for turn in turns):
        return turns
    overlaps = [(turn.start or 0) < (following.start or 0) < (turn.end or 0) for turn, following in pairwise(turns)]
    if sum(overlaps) < max(2, _MIN_OVERLAPPING_FRACTION * len(turns)):
        return turns
    shortened = [
        replace(turn, end=following.start) if is_overlapping else turn
        for (turn, following), is_overlapping in zip(pairwise(turns), overlaps, strict=True)
    ]
    return [*shortened, turns[-1]]
