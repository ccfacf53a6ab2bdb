"""A transcript as the responses and server-sent events of OpenAI's audio API."""

import json
import logging
import math
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from starlette.datastructures import FormData
from starlette.responses import JSONResponse, PlainTextResponse, Response

from harken.languages import language_name
from harken.recognize.formats import render, word_as_dict
from harken.recognize.transcript import Segment, Transcript, Word, in_order, segment, spelled
from harken.server.service import Refusal, get_list_field

WARNINGS_HEADER = "Harken-Warnings"
MODELS_HEADER = "Harken-Models"
_MAX_HEADER_BYTES = 1500  # Proxies commonly reject a response whose headers exceed 4 KB in total.
_MAX_HEADER_ITEM_CHARACTERS = 200
_MIN_PROBABILITY = 1e-4  # Word probabilities are rounded to four decimals, so they can be 0.
_UNKNOWN_DURATION_SECONDS = 1e9
_FORMATS = ("json", "text", "srt", "verbose_json", "vtt")


@dataclass(frozen=True)
class ResponseOptions:
    format: str
    granularities: frozenset[str]
    is_streamed: bool
    includes_logprobs: bool


def parse_response_options(form: FormData) -> ResponseOptions:
    """Return the form's choice of response, or raise 400 for an unsupported value."""
    format = str(form.get("response_format", "")).strip().lower() or "json"
    stream = str(form.get("stream", "")).strip().lower() or "false"
    granularities = _parse_keywords(form, "timestamp_granularities")
    for name, values, allowed_values in (
        ("response_format", {format}, _FORMATS),
        ("timestamp_granularities", granularities, ("word", "segment")),
        ("stream", {stream}, ("true", "false", "1", "0")),
    ):
        if not set(values).issubset(allowed_values):
            raise Refusal(400, f"{name} must be one of {', '.join(allowed_values)}", name)
    is_streamed = stream in ("true", "1")
    if is_streamed and format in ("srt", "vtt"):
        raise Refusal(400, "subtitles cannot be streamed", "stream")
    return ResponseOptions(format, granularities, is_streamed, "logprobs" in _parse_keywords(form, "include"))


def _parse_keywords(form: FormData, name: str) -> frozenset[str]:
    values = ",".join(get_list_field(form, name)).split(",")
    return frozenset(value.strip().lower() for value in values if value.strip())


def build_response(transcript: Transcript, options: ResponseOptions, task: str, file_name: str) -> Response:
    """Return the response to a request that is not streamed."""
    if options.format not in ("json", "verbose_json"):
        return _build_text_response(transcript, options.format, file_name)
    body = _build_summary(transcript, options)
    if options.format == "verbose_json":
        body |= {"task": task, **_build_details(transcript, options)}
        if task == "translate":
            body["language"] = "english"  # OpenAI gives the language of the text here.
    body["usage"] = {"type": "duration", "seconds": math.ceil(transcript.duration)}
    return JSONResponse(body)


def format_event(event_type: str, fields: dict[str, Any]) -> str:
    return f"data: {json.dumps({'type': event_type, **fields})}\n\n"


def format_delta_event(words: list[Word], options: ResponseOptions, is_first: bool) -> str:
    separator = " " if words[0].spaced and not is_first else ""
    fields: dict[str, Any] = {"delta": separator + spelled(words)}
    words = in_order(words, _UNKNOWN_DURATION_SECONDS)
    if "word" in options.granularities:
        fields["words"] = [word_as_dict(word, True) for word in words]
    if "segment" in options.granularities:
        fields["segments"] = [{"start": part.start, "end": part.end, "text": part.text} for part in segment(words)]
    if options.includes_logprobs:
        fields["logprobs"] = _build_logprobs(words, is_first)
    return format_event("transcript.text.delta", fields)


def format_done_event(transcript: Transcript, options: ResponseOptions) -> str:
    fields = _build_summary(transcript, options)
    if options.granularities:
        fields |= _build_details(transcript, options)
    return format_event("transcript.text.done", fields)


def encode_header_list(items: Sequence[str]) -> str:
    """Return `items` as a JSON array in printable ASCII, shortened to about _MAX_HEADER_BYTES."""
    kept_items: list[str] = []
    for item in items:
        if len(item) > _MAX_HEADER_ITEM_CHARACTERS:
            item = item[:_MAX_HEADER_ITEM_CHARACTERS] + "..."
        if len(json.dumps([*kept_items, item])) > _MAX_HEADER_BYTES:
            kept_items.append(f"and {len(items) - len(kept_items)} more; see the server's log")
            break
        kept_items.append(item)
    return json.dumps(kept_items)


def _build_text_response(transcript: Transcript, format: str, file_name: str) -> Response:
    """These formats have no field for warnings, so they go into a header and the log."""
    headers = {MODELS_HEADER: encode_header_list(transcript.models)}
    if transcript.warnings:
        headers[WARNINGS_HEADER] = encode_header_list(transcript.warnings)
    for warning in transcript.warnings:
        logging.getLogger("harken").warning("%r: %s", file_name, warning)
    if format == "text":
        return PlainTextResponse(f"{transcript.text}\n" if transcript.text else "", headers=headers)
    return PlainTextResponse(render(transcript, format), headers=headers)  # type: ignore[arg-type]


def _build_summary(transcript: Transcript, options: ResponseOptions) -> dict[str, Any]:
    """Return the fields that every structured response has."""
    fields: dict[str, Any] = {
        "text": transcript.text,
        "languages": [{"code": transcript.language}] if transcript.language else [],
        "warnings": transcript.warnings,
        "models": transcript.models,
    }
    if options.includes_logprobs:
        fields["logprobs"] = _build_logprobs(transcript.words, is_first=True)
    return fields


def _build_details(transcript: Transcript, options: ResponseOptions) -> dict[str, Any]:
    """Return the fields that verbose_json adds."""
    fields: dict[str, Any] = {"language": language_name(transcript.language), "duration": transcript.duration}
    if transcript.dialect:
        fields["dialect"] = transcript.dialect
    if "word" in options.granularities:
        fields["words"] = [word_as_dict(word, True) for word in transcript.words]
    if "segment" in options.granularities or not options.granularities:
        fields["segments"] = [_build_segment(index, part) for index, part in enumerate(transcript.segments)]
    return fields


def _build_segment(index: int, part: Segment) -> dict[str, Any]:
    """`seek` and `tokens` are placeholders for clients that require every field of Whisper's segments."""
    text_bytes = part.text.encode()
    return {
        "id": index,
        "seek": 0,
        "start": part.start,
        "end": part.end,
        "text": "".join(map(_format_word, part.words)),
        "tokens": [],
        "temperature": part.temperature,
        "avg_logprob": fmean(map(_compute_logprob, part.words)),
        "compression_ratio": len(text_bytes) / len(zlib.compress(text_bytes)),
        "no_speech_prob": part.no_speech_probability,
    }


def _build_logprobs(words: Iterable[Word], is_first: bool) -> list[dict[str, Any]]:
    """Return one entry for each word. Their `token` fields concatenate to the text."""
    entries: list[dict[str, Any]] = []
    for word in words:
        token = word.word if is_first and not entries else _format_word(word)
        entries.append({"token": token, "bytes": list(token.encode()), "logprob": _compute_logprob(word)})
    return entries


def _format_word(word: Word) -> str:
    return f" {word.word}" if word.spaced else word.word


def _compute_logprob(word: Word) -> float:
    return math.log(min(1.0, max(_MIN_PROBABILITY, word.probability)))
