"""The one reader of captions and transcripts. It separates speech from markup, speakers and times."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any

from harken.corpus.transcripts import nist
from harken.corpus.transcripts.captions import parse_captions, parse_substation
from harken.corpus.transcripts.textgrid import read_textgrid
from harken.corpus.transcripts.turn import Turn, merge_turns
from harken.corpus.transcripts.typed import parse_typed_text
from harken.files import extension, read_lines
from harken.options import CorpusOptions

_SUBSTATION_SUFFIXES = (".ass", ".ssa")
_CAPTION_SUFFIXES = (".srt", ".vtt", ".sbv")
TIMED = (".textgrid", *_CAPTION_SUFFIXES, *_SUBSTATION_SUFFIXES, *nist.SUFFIXES)
SUFFIXES = (*(suffix for suffix in TIMED if suffix != ".ctm"), ".txt", ".lab", ".normalized.txt", ".ctm")
"""Best first, where a recording has several beside it. A CTM file is last, as it is usually a recogniser's output."""

_MAX_FIRST_START_SECONDS = 3600  # Time codes that start later are a time of day or a tape's, not an offset.

type Parts = list[dict[str, Any]]


def read_turns(path: Path, options: CorpusOptions) -> list[Turn]:
    """Return what is spoken in the transcript `path`, in order. A file of unknown format is read as typed text."""
    suffix = extension(path)
    if suffix == ".textgrid":
        return read_textgrid(path, options.encoding, options.text_column)
    if suffix in nist.SUFFIXES:
        return nist.read_nist_turns(path, options.encoding)
    lines = list(read_lines(path, options.encoding))
    if suffix in _CAPTION_SUFFIXES:
        return parse_captions(lines, str(path))
    if suffix in _SUBSTATION_SUFFIXES:
        return parse_substation(lines, str(path))
    return parse_typed_text(lines, str(path))


def read_transcript(path: Path, options: CorpusOptions) -> Parts:
    """Return a corpus row for each span of the recording that the transcript `path` gives a text for.

    Each has `text` and, where they are known, `offset`, `end`, `speaker` and `channel`, which counts from 1.
    """
    turns = read_turns(path, options)
    if not all(turn.end is not None for turn in turns):
        turns = _infer_spans(turns)
    if not turns and extension(path) not in TIMED:
        return [{"text": ""}]
    # Two speakers in one cue share its audio, so neither's text alone is a label for it.
    spans = groupby(turns, lambda turn: (turn.start, turn.end, turn.channel))
    return [_convert_to_part(merge_turns(list(span_turns))) for _, span_turns in spans]


def _infer_spans(turns: Sequence[Turn]) -> list[Turn]:
    """Merge typed lines into one turn for each time code, or into one for the whole recording if those are unusable."""
    groups: list[list[Turn]] = []
    for turn in turns:
        if not groups or turn.start not in (None, groups[-1][0].start):
            groups.append([])
        groups[-1].append(turn)
    starts = [group[0].start for group in groups if group[0].start is not None]
    is_increasing = all(earlier < later for earlier, later in pairwise(starts))
    if len(starts) < max(2, len(groups)) or not is_increasing or starts[0] >= _MAX_FIRST_START_SECONDS:
        return [replace(merge_turns(turns), start=None, end=None)]
    ends = [*starts[1:], None]
    return [replace(merge_turns(group), end=group[0].end or end) for group, end in zip(groups, ends, strict=True)]


def _convert_to_part(turn: Turn) -> dict[str, Any]:
    part = {"offset": turn.start, "end": turn.end, "text": turn.text, "speaker": turn.speaker, "channel": turn.channel}
    return {name: value for name, value in part.items() if value is not None}
