"""Render a transcript that was corrected on the page as text, subtitles or a training manifest."""

from collections.abc import Iterator
from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field, ValidationError, model_validator

from harken.corpus.manifest import as_line
from harken.recognize.formats import render
from harken.recognize.transcript import Segment, Transcript, Word, spelled
from harken.server.retiming import retime_lines
from harken.server.service import Refusal

_ROW_MARGIN_SECONDS = 0.2  # Added around a manifest's rows, since word times are tight.
_MAX_REPORTED_ERRORS = 3
_Seconds = Annotated[float, Field(ge=0, le=1e6)]


class _RecognizedWord(BaseModel):
    word: str = Field(max_length=2000)
    start: _Seconds
    end: _Seconds
    spaced: bool = True


class _RenderRequest(BaseModel):
    format: Literal["txt", "srt", "vtt", "jsonl"]
    name: str
    duration: _Seconds
    segments: list[list[_RecognizedWord]]
    texts: list[str] | None = None
    """The corrected text of each segment; None if nothing was corrected."""

    @model_validator(mode="after")
    def check_text_count(self) -> Self:
        if self.texts is not None and len(self.texts) != len(self.segments):
            raise ValueError(f"texts has {len(self.texts)} items, but segments has {len(self.segments)}")
        return self


def render_corrections(body: bytes) -> str:
    """Return the file that the JSON `body` of a request to /v1/render describes."""
    try:
        request = _RenderRequest.model_validate_json(body)
    except ValidationError as error:
        causes = (f"{cause['loc']}: {cause['msg']}" for cause in error.errors()[:_MAX_REPORTED_ERRORS])
        raise Refusal(400, "; ".join(causes)) from error
    recognized_lines = [
        [Word(word.word, word.start, word.end, 1, word.spaced) for word in words] for words in request.segments
    ]
    texts = list(map(spelled, recognized_lines)) if request.texts is None else request.texts
    segments = [Segment(words) for words in retime_lines(recognized_lines, texts, request.duration) if words]
    if request.format == "jsonl":
        return "".join(_format_manifest_rows(segments, request.name, request.duration))
    return render(Transcript(segments, request.duration), request.format)


def _format_manifest_rows(segments: list[Segment], audio_name: str, duration: float) -> Iterator[str]:
    for index, segment in enumerate(segments):
        earliest = (segments[index - 1].end + segment.start) / 2 if index else 0
        latest = (segment.end + segments[index + 1].start) / 2 if index + 1 < len(segments) else duration
        start = max(earliest, segment.start - _ROW_MARGIN_SECONDS)
        end = min(latest, segment.end + _ROW_MARGIN_SECONDS)
        row = {"audio_filepath": audio_name, "offset": round(start, 3), "duration": round(end - start, 3)}
        yield as_line(row | {"text": segment.text}) + "\n"
