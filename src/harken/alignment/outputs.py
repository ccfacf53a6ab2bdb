"""An alignment in each output format."""

import json
import logging
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from harken.alignment.timing import Cut
from harken.corpus.manifest import as_line
from harken.options import Format
from harken.recognize.formats import render
from harken.recognize.textgrid import render_textgrid
from harken.recognize.transcript import Transcript
from harken.text.display import format_count


@dataclass(frozen=True)
class Aligned:
    transcript: Transcript
    """The text as typed, with a segment for each line. Words that are not in the recording have no duration."""
    cuts: list[Cut]
    speakers: list[str | None]
    """The speaker of each segment of `transcript`, if the text names one."""


def render_alignment(aligned: Aligned, format: Format, audio: Path, *, min_score: float, language: str | None) -> str:
    """Return the text of an output file. `min_score` and `language` apply to the rows of `jsonl`."""
    if format == "jsonl":
        return "".join(f"{row}\n" for row in _format_rows(aligned, audio, min_score, language))
    if format == "textgrid":
        return render_textgrid(aligned.transcript, aligned.speakers)
    text = render(aligned.transcript, format, audio.stem)
    if format != "json" or not any(aligned.speakers):
        return text
    result = json.loads(text)
    for segment, speaker in zip(result["segments"], aligned.speakers, strict=True):
        if speaker:
            for item in (segment, *segment["words"]):
                item["speaker"] = speaker
    return json.dumps(result, ensure_ascii=False) + "\n"


def _format_rows(aligned: Aligned, audio: Path, min_score: float, language: str | None) -> Iterator[str]:
    cuts = [cut for cut in aligned.cuts if cut.score >= min_score and cut.end > cut.start]
    message = "%s; skipped %d with a score below %g"
    logging.getLogger("harken").info(message, format_count(len(cuts), "cut"), len(aligned.cuts) - len(cuts), min_score)
    for number, cut in enumerate(cuts, 1):
        row = {
            "id": f"{audio.stem}-{number:05}",
            "audio_filepath": os.path.abspath(audio),
            "offset": cut.start,
            "duration": round(cut.end - cut.start, 3),
            "text": cut.text,
            "score": cut.score,
            "speaker": cut.speaker,
            "language": language,
            "warnings": list(aligned.transcript.warnings),
        }
        yield as_line({name: value for name, value in row.items() if value is not None})
