"""GigaSpeech's one large JSON file."""

import re
from pathlib import Path
from typing import Any

from harken.corpus.manifest import items, read_start
from harken.corpus.rows import Row, Rows
from harken.errors import RowError

_MARKS = {"COMMA": ",", "PERIOD": ".", "QUESTIONMARK": "?", "EXCLAMATIONPOINT": "!"}
_MARK = re.compile(rf" *<({'|'.join(_MARKS)})>")
_NO_SPEECH = ("<SIL>", "<MUSIC>", "<NOISE>", "<OTHER>")


def is_gigaspeech(path: Path) -> bool:
    return bool(re.match(r'\W*\{[^\[{]*"audios"\s*:\s*\[', read_start(path)))


def read_gigaspeech(path: Path, encoding: str) -> Rows:
    for number, recording in enumerate(items(path, "audios.item", encoding), 1):
        try:
            rows = [_fields(recording, segment) for segment in recording.get("segments", ())]
        except (KeyError, TypeError, AttributeError) as error:
            yield RowError(str(path), 0, "broken line", f"recording {number} is not in GigaSpeech's form ({error!r})")
            continue
        yield from (Row(path, 0, fields) for fields in rows if fields["text"].strip() not in _NO_SPEECH)


def _fields(recording: dict[str, Any], segment: dict[str, Any]) -> dict[str, Any]:
    speaker = {} if segment.get("speaker", "N/A") == "N/A" else {"speaker": segment["speaker"]}
    return {
        "id": segment["sid"],
        "audio_filepath": recording["path"],
        "offset": segment["begin_time"],
        "duration": round(segment["end_time"] - segment["begin_time"], 6),
        "text": _MARK.sub(lambda match: _MARKS[match[1]], segment["text_tn"]),
        **speaker,
        **{name: recording[name] for name in ("source", "category") if name in recording},
        "subset": ",".join(name.strip("{}") for name in segment.get("subsets", ())),  # They nest: XS is in XL too.
    }
