"""Finding columns by their usual names."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache

from harken.corpus.times import DURATION_WORDS, END_WORDS, START_WORDS, TimeUnit, parse_time_column

type Columns = Mapping[str, str]
"""For each role, such as `text`, the name of its column."""

# For each role, names as `simplified` writes them, best first.
USUAL_NAMES = {
    role: names.split()
    for role, names in {
        "audio_filepath": """audiofilepath audiofilename audiopath audiofile filename filepath wavfilename wavpath
            wavfile audio path wav file clip recording soundfile""",
        "text": """text reference ref groundtruth referencetext reftext transcript transcription sentence transcripts
            transcriptions sentences normalizedtext wrd truth target""",
        "pred_text": """predtext hypothesis hyp prediction predicted pred predsentence predictedtext hyptext
            hypothesistext predictions""",
        "id": "id utteranceid uttid utt segmentid clipid audioid fileid key",
        "speaker": """speaker speakerid spk spkid clientid speakername speakercode speakerlabel spkr talker talkerid
            readerid participant participantid""",
        "dialect": "dialect accent accents district variant region",
        "language": "language lang locale",
    }.items()
}
TIME_ROLES = ("offset", "offset_ms", "duration", "duration_ms", "end", "end_ms")
"""`offset` is the start of a segment, as in NeMo's manifests."""
_LENGTH_NAME = re.compile(r"(?:dur|len|length)[\s_(\[]*(?:s|secs?|seconds)?[)\]]?", re.I)
_SPAN_PREFIXES = ("segment", "seg", "utterance", "utt", "turn", "clip", "audio")
_AMBIGUOUS_SPAN_NAMES = (
    *((f"{prefix}start{suffix}", f"{prefix}end{suffix}") for prefix in _SPAN_PREFIXES for suffix in ("", "time")),
    *(("from", "to"), ("in", "out"), ("timein", "timeout"), ("t0", "t1"), ("von", "bis"), ("anfang", "ende")),
)


def simplified(name: str) -> str:
    return re.sub(r"[\s_\-.:\[\]()]", "", name).casefold()


def find_column(names: Iterable[str], wanted: str) -> str | None:
    """The name that is `wanted`, or else is but for case, spaces and punctuation."""
    alike = [name for name in names if simplified(name) == simplified(wanted)]
    return wanted if wanted in alike else next(iter(alike), None)


@lru_cache(256)
def find_columns(names: tuple[str, ...], chosen: tuple[tuple[str, str], ...] = ()) -> Columns:
    """`chosen` pairs roles with the names that the user gave them; such a role takes no other column."""
    columns = {role: name for role, wanted in chosen if (name := find_column(names, wanted))}
    free = {simplified(name): name for name in reversed(names) if name not in columns.values()}
    for role, usual in USUAL_NAMES.items():
        if role == "audio_filepath":  # Hugging Face's audio folders put any word before it.
            usual = [*usual, *(name for name in free if name.endswith("filename"))]
        if role not in dict(chosen) and (found := next((name for name in usual if name in free), None)):
            columns[role] = role if role in names and role not in columns.values() else free[found]
    return columns | _find_time_columns([name for name in names if name not in columns.values()])


@lru_cache(256)
def find_ambiguous_span_columns(names: tuple[str, ...]) -> tuple[str, str] | None:
    """Return the columns, such as `from` and `to`, of a span either in the row's audio or in that clip's source."""
    originals = {simplified(name): name for name in names}
    pairs = (pair for pair in _AMBIGUOUS_SPAN_NAMES if originals.keys() >= set(pair))
    return next(((originals[start], originals[end]) for start, end in pairs), None)


def _find_time_columns(names: list[str]) -> dict[str, str]:
    """Return the column of each of `TIME_ROLES` that `names` has."""
    time_columns = {name: column for name in names if (column := parse_time_column(name))}
    words = {column.word for column in time_columns.values()}
    words_by_role: dict[str, tuple[str, ...]] = {"duration": DURATION_WORDS, "offset": START_WORDS, "end": END_WORDS}
    # Beside an onset, an offset is the end. So it is beside another start, if nothing else gives the length.
    has_length = bool(words.intersection(END_WORDS + DURATION_WORDS))
    other_start_words = tuple(word for word in START_WORDS if word != "offset")
    if "onset" in words or (words.intersection(other_start_words) and not has_length):
        words_by_role |= {"offset": other_start_words, "end": (*END_WORDS, "offset")}
    columns: dict[str, str] = {}
    for role, role_words in words_by_role.items():
        ranked_names = sorted(
            (role_words.index(column.word), list(TimeUnit).index(column.unit), name != role, index, name)
            for index, (name, column) in enumerate(time_columns.items())
            if column.word in role_words
        )
        if ranked_names:
            name = ranked_names[0][-1]
            columns[f"{role}_ms" if time_columns[name].unit is TimeUnit.MILLISECONDS else role] = name
    # These names are also used for the length of a text or a file, so they are a duration only beside a lone start.
    if columns.keys() == {"offset"} and (length := next(filter(_LENGTH_NAME.fullmatch, names), None)):
        columns["duration"] = length
    return columns
