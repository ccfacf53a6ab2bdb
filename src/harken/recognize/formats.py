"""The output formats. Whatever a transcript says stays text in each of them."""

import html
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from harken.corpus.manifest import as_line
from harken.errors import UsageError
from harken.options import Format
from harken.recognize.cues import cues, label
from harken.recognize.textgrid import render_textgrid
from harken.recognize.transcript import Segment, Transcript, Word, spelled

if TYPE_CHECKING:
    from harken.recognize.live import Update

JOINABLE = ("txt", "json", "jsonl", "ctm")
"""Formats in which one file can hold several transcripts."""

_PREDICTION_FIELDS = ("pred_text", "pred_dialect", "pred_channels", "nbest", "warnings", "models", "error")
_JOINER = "\u2060"  # Invisible; SRT has no escapes.


def render(transcript: Transcript, format: Format, name: str = "audio", fields: Mapping[str, Any] | None = None) -> str:
    """The transcript as a file's text. `name` is the recording's in CTM; `fields` are the row's in JSONL."""
    lines: dict[str, Callable[[], Iterable[str]]] = {
        "txt": lambda: (label(segment) + segment.text for segment in transcript.segments),
        "srt": lambda: _srt(transcript),
        "vtt": lambda: _vtt(transcript),
        "tsv": lambda: _tsv(transcript),
        "json": lambda: [json.dumps(_as_dict(transcript), ensure_ascii=False)],
        "jsonl": lambda: [as_line(_add_prediction(fields or {}, _prediction(transcript)))],
        "ctm": lambda: _ctm(transcript, re.sub(r"\s|^;", "_", name)),
        "textgrid": lambda: [render_textgrid(transcript).removesuffix("\n")],
    }
    if not (write := lines.get(format.lower())):
        raise UsageError(f"format must be one of {', '.join(lines)}, not {format!r}")
    return "".join(f"{line}\n" for line in write())


def render_failed_row(fields: Mapping[str, Any], message: str) -> str:
    """Return the JSONL line of an input that could not be transcribed."""
    prediction = {"pred_text": "", "error": message, "warnings": [], "models": []}
    return as_line(_add_prediction(fields, prediction)) + "\n"


def _add_prediction(fields: Mapping[str, Any], prediction: dict[str, Any]) -> dict[str, Any]:
    """Replace any earlier prediction in `fields`. A corpus's own column of the same name gets a prefix."""
    if "pred_text" in fields:
        return {name: value for name, value in fields.items() if name not in _PREDICTION_FIELDS} | prediction
    return {f"original_{name}" if name in prediction else name: value for name, value in fields.items()} | prediction


def get_provenance(result: Transcript | Update) -> dict[str, list[str]]:
    """Return the `warnings` and `models` fields, which every structured result has."""
    return {"warnings": list(result.warnings), "models": list(result.models)}


def _clock(seconds: float, separator: str) -> str:
    whole, milliseconds = divmod(round(seconds * 1000), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{separator}{milliseconds:03}"


def _srt(transcript: Transcript) -> Iterator[str]:
    for number, cue in enumerate(cues(transcript), 1):
        yield f"{number}\n{_clock(cue.start, ',')} --> {_clock(cue.end, ',')}"
        yield from (re.sub(r"--(?=>)|<(?=/?[^\W\d]|/)|\{|\\(?=[Nnh])", rf"\g<0>{_JOINER}", line) for line in cue.lines)
        yield ""


def _vtt(transcript: Transcript) -> Iterator[str]:
    yield "WEBVTT\n"
    for cue in cues(transcript):
        yield f"{_clock(cue.start, '.')} --> {_clock(cue.end, '.')}"
        yield from (html.escape(line, quote=False) for line in cue.lines)
        yield ""


def _tsv(transcript: Transcript) -> Iterator[str]:
    labelled = any(segment.channel for segment in transcript.segments)
    yield "start\tend\ttext" + "\tchannel" * labelled
    for segment in transcript.segments:
        text = re.sub(r"^(?=[=+\-@])", "'", " ".join(segment.text.split()))  # Or a spreadsheet would run it.
        text = '"' + text.replace('"', '""') + '"' if text.startswith('"') else text
        yield f"{round(segment.start * 1000)}\t{round(segment.end * 1000)}\t{text}" + f"\t{segment.channel}" * labelled


def _as_dict(transcript: Transcript) -> dict[str, Any]:
    segments = [
        {"id": i, "start": s.start, "end": s.end, "text": s.text, "words": list(map(word_as_dict, s.words))}
        | ({"channel": s.channel} if s.channel else {})
        for i, s in enumerate(transcript.segments)
    ]
    summary = {name: getattr(transcript, name) for name in ("text", "language", "duration", "longest_pass")}
    summary |= {"dialect": transcript.dialect} if transcript.dialect else {}
    return summary | {"segments": segments} | _nbest(transcript) | get_provenance(transcript)


def _nbest(transcript: Transcript) -> dict[str, Any]:
    lists = [
        {key: value for key, value in asdict(each).items() if value is not None} for each in transcript.nbest or ()
    ]
    return {} if transcript.nbest is None else {"nbest": lists}


def word_as_dict(word: Word, with_spacing: bool = False) -> dict[str, Any]:
    fields = {"word": word.word, "start": word.start, "end": word.end, "probability": word.probability}
    return fields | ({"spaced": word.spaced} if with_spacing else {})


def update_as_dict(words: list[Word], final: bool) -> dict[str, Any]:
    """Of a live stream."""
    return {
        "type": "final" if final else "partial",
        "text": spelled(words),
        "words": [word_as_dict(w, True) for w in words],
    }


def _channels(transcript: Transcript) -> dict[int | None, list[Segment]]:
    found = sorted({segment.channel for segment in transcript.segments}, key=lambda channel: channel or 0)
    return {channel: [s for s in transcript.segments if s.channel == channel] for channel in found or [None]}


def _prediction(transcript: Transcript) -> dict[str, Any]:
    texts = {
        channel: spelled(w for s in segments for w in s.words) for channel, segments in _channels(transcript).items()
    }
    dialect = {"pred_dialect": transcript.dialect} if transcript.dialect else {}
    return (
        {"pred_text": transcript.text}
        | dialect
        | ({} if None in texts else {"pred_channels": texts})
        | _nbest(transcript)
        | get_provenance(transcript)
    )


def _ctm(transcript: Transcript, name: str) -> Iterator[str]:
    for channel, segments in _channels(transcript).items():
        for word in (word for segment in segments for word in segment.words):
            text = "_".join(word.word.split())
            yield f"{name} {channel or 1} {word.start:.3f} {word.end - word.start:.3f} {text} {word.probability:.3f}"
