"""Reading one side of a comparison: any corpus, or a file that holds only texts."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from harken.corpus import manifest, sheets, transcripts
from harken.corpus.columns import Columns, find_column, find_columns
from harken.corpus.delimited import records
from harken.corpus.folder import walk
from harken.corpus.layouts import LISTS, read_rows
from harken.corpus.rows import AUDIO_SUFFIXES, Row, is_audio
from harken.corpus.transcripts import nist
from harken.corpus.transcripts.annotations import remove_annotations
from harken.corpus.transcripts.turn import Turn, group_into_sentences
from harken.corpus.transcripts.typed import has_transcript_markup, parse_typed_text
from harken.errors import InputError, RowError, UsageError
from harken.files import extension, read_lines
from harken.options import CorpusOptions, Layout

_TRN = re.compile(r"(.*)\(([^()\s]+)(?: -?[\d.]+)?\)\s*")
_ID = re.compile(r"[\w.:/\\#@+-]*[\d_][\w.:/\\#@+-]*")
_NUMBERED_SYLLABLES = re.compile(r"(?:[^\W\d_]+[1-6]{1,3}[-=']?)+\W*")
# An id is a file's name, or has a digit and is more than a number, with which a sentence might start: "1,000 people".
_FILE = rf'[^",;|\t]+(?i:{"|".join(map(re.escape, sorted(AUDIO_SUFFIXES)))})'
_SEPARATED = re.compile(rf'(")?(?!\d+"?[,;])(?:{_ID.pattern}|{_FILE})"?([,;|\t])', re.ASCII)


@dataclass
class Side:
    path: Path
    rows: list[Row]
    lines: list[str] | None = None
    """A text file's lines, until `settle` has decided how they are laid out."""
    records: list[nist.Record] | None = None
    """An STM or CTM file's content. `rows` then has one text for each recording."""
    turns: list[Turn] = field(default_factory=list)
    """The speech of a file that is one recording's captions or typed transcript."""
    is_nist: bool = False
    """Whether the texts of `rows` are in sclite's syntax."""
    is_verbatim: bool = False
    """Whether plain lines keep their descriptions of sounds."""

    def is_transcript(self) -> bool:
        """Return whether the lines have speaker labels or time codes, and so are one recording's transcript."""
        return self.lines is not None and self.suggested_layout() != "trn" and has_transcript_markup(self.lines)

    def suggested_layout(self) -> Layout | None:
        """What the lines are, where they show it by themselves."""
        filled = [line for line in self.lines or () if line and not line.isspace()]
        if not filled or extension(self.path) == ".trn" or _is_trn(filled):
            return "trn" if filled else None
        if self.path.name == "text" or self.path.name.endswith(".trans.txt"):
            return "ids"
        ids = self.first_words()
        if all("\t" in line.lstrip() for line in filled) or (extension(self.path) == ".tsv" and "\t" in filled[0]):
            return "ids"
        # Sentences may start with numbers too, but not all of them, and not with unique ones.
        if all(map(str.isdecimal, ids)):
            wordy = any(character.isalpha() for line in filled[:50] for character in line)
            return "ids" if wordy and len(set(ids)) == len(ids) > 2 else None
        if _has_tone_numbers(filled):
            return None
        shaped = all((_ID.fullmatch(name) and (name.isascii() or "_" in name)) or is_audio(name) for name in ids)
        return "ids" if shaped and (len(ids) > 1 or not ids[0][0].isdigit() or "-" in ids[0]) else None

    def first_words(self) -> list[str]:
        return [parts[0] for line in self.lines or () if (parts := line.split(None, 1))]

    def settle(self, layout: Layout) -> None:
        if self.lines is None:
            return
        lines = self.lines
        if layout in ("document", "lines") and has_transcript_markup(lines):
            self.turns = parse_typed_text(lines, str(self.path))
            lines = [turn.text for turn in self.turns]
        elif layout in ("document", "lines") and not self.is_verbatim:
            lines = list(map(remove_annotations, lines))
        self.rows = _good(_parse(self.path, lines, layout))
        self.is_nist = layout == "trn" and any(nist.has_markup(row.fields["text"]) for row in self.rows)
        self.lines = None

    def name_columns(self, wanted: Columns, others: Iterable[tuple[str, str]] = ()) -> None:
        """Give columns their roles. Hypotheses under a name such as `transcription` are then not the references too."""
        chosen = (*others, *wanted.items())
        for name in wanted.values():
            if not any(find_column(row.fields, name) for row in self.rows):
                fields = ", ".join(self.rows[0].fields) if self.rows else "text"
                raise UsageError(f"{self.path}: has no column {name!r}, only {fields}")
        columns = cache(lambda names: {**wanted, **find_columns(names, chosen)})
        self.rows = [row._replace(columns=columns(tuple(row.fields))) for row in self.rows]


def read_hypotheses(path: Path, column: str | None, corpus: CorpusOptions, layout: Layout) -> Side:
    """A system's output. It may share the corpus's columns of ids and audio, and its encoding unless it is JSON."""
    encoding = "utf-8" if extension(path) in manifest.SUFFIXES else corpus.encoding
    side = read_side(path, CorpusOptions(encoding=encoding, text_column=column), layout=layout)
    fields = side.rows[0].fields if side.rows else {}
    keys = {"id": corpus.id_column, "audio_filepath": corpus.audio_column}
    wanted = {role: name for role, name in keys.items() if name and find_column(fields, name)}
    if wanted := wanted | ({"pred_text": column} if column else {}):
        side.name_columns(wanted)
    return side


def read_texts(path: Path, options: CorpusOptions, layout: Layout = "auto") -> Iterator[tuple[str, str | None]]:
    """Yield the sentences of a corpus, a transcript or a text file, each with its language if that is known."""
    if extension(path) in nist.SUFFIXES:
        return ((turn.text, None) for turns in nist.read_speech(path, options.encoding).values() for turn in turns)
    side = read_side(path, options, layout=layout)
    if layout == "auto":
        has_few_lines = path.suffixes == [".txt"] and len(side.lines or ()) < 10  # All may start with a name like B12.
        layout = "lines" if has_few_lines or side.is_transcript() else side.suggested_layout() or "lines"
    side.settle(layout)
    if side.turns and extension(path) in transcripts.TIMED:
        return ((turn.text, None) for turn in group_into_sentences(side.turns))
    if side.is_nist:
        return ((nist.remove_markup(row.fields["text"]), None) for row in side.rows)
    if side.rows and all(row.get("text") is None for row in side.rows):
        raise UsageError(f"{path}: name the column of texts with --text-column: {', '.join(side.rows[0].fields)}")
    return ((str(row.get("text") or ""), row.label("language")) for row in side.rows)


def read_side(path: Path, options: CorpusOptions, is_table: bool = False, layout: Layout = "auto") -> Side:
    """Read references or hypotheses. With an explicit `layout`, a text file is never taken for a sheet."""
    if path.is_dir() and not _is_corpus(path):
        files = (folder / name for folder, _, names in walk(path) for name in names)
        documents = (file for file in files if extension(file) in transcripts.SUFFIXES)
        return Side(path, [_build_document(file, path, transcripts.read_turns(file, options)) for file in documents])
    if extension(path) in nist.SUFFIXES:
        return _read_nist_side(path, options.encoding)
    if extension(path) in transcripts.TIMED:
        turns = transcripts.read_turns(path, options)
        return Side(path, [_build_document(path, path.parent, turns)], turns=turns)
    is_listed = path.is_dir() or is_audio(path.name) or (extension(path) in LISTS and extension(path) != ".tsv")
    may_be_sheet = layout == "auto" or extension(path) == ".tsv"
    if is_listed or is_table or options.chosen_columns or (may_be_sheet and sheets.has_header(path, options)):
        return Side(path, _good(read_rows(path, options)))
    lines = list(read_lines(path, options.encoding))
    return Side(
        path, [], _with_tabs(lines) if layout in ("auto", "ids") and not has_transcript_markup(lines) else lines
    )


def _with_tabs(lines: list[str]) -> list[str]:
    """Ids and texts that a spreadsheet saved with another separator, or in quotes, as if with a plain tab."""
    filled = (line for line in lines if line.strip())
    if not (first := _SEPARATED.match(next(filled, ""))) or (first[2] == "\t" and not first[1]):
        return lines
    if not all((match := _SEPARATED.match(line)) and match[2] == first[2] for line in filled):
        return lines
    return ["\t".join([cells[0], first[2].join(cells[1:])]) for _, cells in records(lines, first[2])]


def _is_corpus(folder: Path) -> bool:
    """Rather than a folder of transcripts."""
    names = (name for _, _, files in walk(folder) for name in files)
    return any(is_audio(n) or extension(Path(n)) in LISTS or n == "text" or n.endswith(".trans.txt") for n in names)


def _build_document(path: Path, root: Path, turns: Iterable[Turn]) -> Row:
    text = " ".join(turn.text for turn in turns)
    return Row(path, 0, {"audio_filepath": path.relative_to(root).with_suffix("").as_posix(), "text": text})


def _read_nist_side(path: Path, encoding: str) -> Side:
    records = nist.read_records(path, encoding)
    turns_by_recording = nist.convert_recordings(records, is_word_level=extension(path) == ".ctm")
    rows = [
        Row(path, 0, {"id": recording, "text": " ".join(turn.text for turn in turns)})
        for recording, turns in turns_by_recording.items()
    ]
    turns = next(iter(turns_by_recording.values())) if len(rows) == 1 else []
    return Side(path, rows, records=records, turns=turns, is_nist=True)


def _has_tone_numbers(lines: list[str]) -> bool:
    """Return whether `lines` are text such as `nei5 hou2`, whose first words are not ids.

    Ids before such text, like `utt1`, are told apart by a prefix that they all share.
    """
    rows = [line.split() for line in lines[:50]]
    words = [word for row in rows for word in row[1:]]
    if not all(_NUMBERED_SYLLABLES.fullmatch(row[0]) for row in rows):
        return False
    has_shared_prefix = len({row[0].rstrip("0123456789") for row in rows}) == 1 < len(rows)
    return not has_shared_prefix and 2 * sum(bool(_NUMBERED_SYLLABLES.fullmatch(word)) for word in words) > len(words)


def _is_trn(lines: list[str]) -> bool:
    found = [match[2] for line in lines[:20] if (match := _TRN.fullmatch(line))]
    return len(set(found)) == len(lines[:20]) and all(re.search(r"[\d_-]", name) for name in found)


def _parse(path: Path, lines: list[str], layout: Layout) -> Iterator[Row | RowError]:
    if layout == "document":
        yield Row(path, 0, {"text": " ".join(lines)})
        return
    for number, line in enumerate(lines, 1):
        if layout == "lines":
            yield Row(path, number, {"text": line})
        elif not line or line.isspace() or line.startswith(";;"):
            continue
        elif layout == "ids":
            name, *text = line.rstrip().split("\t" if "\t" in line else None, 1) or [""]
            if text and "\t" in text[0].strip():
                yield RowError(
                    str(path), number, "broken line", "has more than two columns; add a header that names them"
                )
            else:
                yield Row(path, number, {"id": name.strip(), "text": text[0] if text else ""})
        elif match := _TRN.fullmatch(line):
            try:
                if nist.has_markup(match[1]):
                    nist.parse_markup(match[1])
                yield Row(path, number, {"id": match[2], "text": match[1]})
            except ValueError as error:
                yield RowError(str(path), number, "broken line", str(error))
        else:
            yield RowError(str(path), number, "broken line", "does not end with an id in brackets")


def _good(rows: Iterable[Row | RowError]) -> list[Row]:
    """A score that silently left rows out would be a wrong one."""
    found = list(rows)
    refuse([row for row in found if isinstance(row, RowError)])
    return found  # type: ignore[return-value]


def refuse(errors: list[RowError]) -> None:
    if errors:
        raise InputError(*errors)
