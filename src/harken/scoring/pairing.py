"""Which hypothesis belongs to which reference."""

import logging
import os
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from harken.corpus.reading import segment_name
from harken.corpus.rows import Command, Row, place, without_extension
from harken.corpus.transcripts.nist import has_markup
from harken.errors import InputError, RowError, UsageError
from harken.options import Layout
from harken.scoring.metrics import Pair
from harken.scoring.texts import Side, refuse
from harken.scoring.timed_pairing import pair_records


class Pairing(NamedTuple):
    pairs: list[Pair]
    method: str
    unmatched: Sequence[str] = ()


def within(side: Side, role: str) -> Pairing:
    """References and hypotheses that stand in the same rows."""
    if not side.rows or all(row.get(role) is None for row in side.rows):
        fields = f"; its fields are {', '.join(side.rows[0].fields)}" if side.rows else ""
        raise UsageError(f"{side.path}: holds no hypotheses{fields}. Give a second file, or --hyp-column")
    names = [_id(row) or _stem(row) or str(row.line) for row in side.rows]
    return Pairing(_pairs(names, side.rows, [_hypothesis(row, role) for row in side.rows]), "row")


def between(references: Side, hypotheses: Side, layout: Layout) -> Pairing:
    """Pair the texts of two files."""
    if references.records is not None and hypotheses.records is not None and layout != "document":
        pairs, unmatched = pair_records(references.path, references.records, hypotheses.path, hypotheses.records)
        pairing = Pairing(pairs, "time", unmatched)
    else:
        layout = _resolve_transcripts(references, hypotheses, layout)
        _settle(references, hypotheses, layout)
        pairing = _pair_channels(references, hypotheses) or _pair_rows(references, hypotheses, layout)
        if any(record.is_ignored for record in references.records or ()):
            message = "%s: has segments to ignore, but words spoken in them are scored unless the hypotheses are CTM"
            logging.getLogger(__name__).warning(message, references.path)
    if references.is_nist or hypotheses.is_nist:
        pairing.pairs[:] = [_mark_nist_texts(pair, references, hypotheses) for pair in pairing.pairs]
    return pairing


def _mark_nist_texts(pair: Pair, references: Side, hypotheses: Side) -> Pair:
    is_nist_hypothesis = hypotheses.is_nist and (references.is_nist or has_markup(pair.hypothesis or ""))
    return pair._replace(is_nist_reference=references.is_nist, is_nist_hypothesis=is_nist_hypothesis)


def _resolve_transcripts(references: Side, hypotheses: Side, layout: Layout) -> Layout:
    """Return the layout to use: a typed transcript's lines are turns, which no other file's lines correspond to."""
    sides = (references, hypotheses)
    if layout != "auto" or not any(side.is_transcript() for side in sides):
        return layout
    names = [side.first_words() for side in sides]
    has_ids = all(side.suggested_layout() == "ids" for side in sides) and all(len(set(n)) == len(n) for n in names)
    if has_ids and set(names[0]) & set(names[1]):
        return "ids"
    return "auto" if any(len(side.rows) > 1 for side in sides) else "document"


def _pair_channels(references: Side, hypotheses: Side) -> Pairing | None:
    """Pair two transcripts of one recording by channel if both name several, since their turns may interleave."""
    channels = [{turn.channel for turn in side.turns} for side in (references, hypotheses)]
    if any(None in side_channels or len(side_channels) < 2 for side_channels in channels):
        return None
    pairs = []
    for channel in sorted(filter(None, channels[0] | channels[1])):
        reference, hypothesis = (
            " ".join(turn.text for turn in side.turns if turn.channel == channel) for side in (references, hypotheses)
        )
        pairs.append(
            Pair(f"channel {channel}", reference, hypothesis, None, Row(references.path, 0, {"channel": channel}))
        )
    return Pairing(pairs, "channel")


def _pair_rows(references: Side, hypotheses: Side, layout: Layout) -> Pairing:
    ours, theirs = references.rows, hypotheses.rows
    if not ours:
        raise InputError(f"{references.path}: holds no references")
    role = "pred_text" if any("pred_text" in row.columns for row in theirs[:100]) else "text"
    copied = role == "text" and theirs and re.search("^ref|truth", theirs[0].columns.get("text", ""), re.I)
    if copied or (theirs and all(row.get(role) is None for row in theirs)):
        raise UsageError(f"{hypotheses.path}: name the hypotheses with --hyp-column: {', '.join(theirs[0].fields)}")
    texts = [_hypothesis(row, role) for row in theirs]
    named = all(_id(rows[0]) or _path(rows[0]) for rows in (ours, theirs) if rows)
    single_file = len(ours) == len(theirs) == 1 and not (_id(ours[0]) and _id(theirs[0]))
    if named and not single_file and layout != "document":
        return _by_name(references, hypotheses, texts)
    if layout == "document" or (
        len(ours) != len(theirs) and (len(ours) == 1 or (len(theirs) == 1 and not (ours[0].line and theirs[0].line)))
    ):
        whole = _pairs([references.path.name] * len(ours), ours, [""] * len(ours))
        joined = " ".join(pair.reference for pair in whole), " ".join(text or "" for text in texts)
        return Pairing(
            [Pair(references.path.name, *joined, whole[0].language, ours[0] if len(ours) == 1 else None)], "document"
        )
    if len(ours) != len(theirs):
        raise InputError(
            f"{references.path} has {len(ours)} lines but {hypotheses.path} has {len(theirs)}, and no ids pair them; "
            "--layout document scores each as one text"
        )
    for side in (references, hypotheses):
        if len((first := side.rows[0]).fields) > 1 and not (_id(first) or _path(first)):
            logging.getLogger(__name__).warning("%s: has no column of ids, so rows are paired in order", side.path)
    return Pairing(_pairs([_id(row) or _stem(row) or f"line {row.line}" for row in ours], ours, texts), "line")


def _settle(a: Side, b: Side, layout: Layout) -> None:
    """Decide what text files' lines are. What one side shows also tells of the other."""
    chosen = [side.suggested_layout() if layout == "auto" else layout for side in (a, b)]
    for side, evident in zip((a, b), chosen, strict=True):
        if evident:
            side.settle(evident)
    if a.lines is not None and b.lines is not None:
        ours, theirs = a.first_words(), b.first_words()
        if ours != theirs and len(set(ours)) == len(ours) > 2 and sorted(ours) == sorted(theirs):
            a.settle("ids")
    for side, other in ((a, b), (b, a)):
        if side.lines is not None and other.rows:
            known, own = {key(row) for row in other.rows for key in (_id, _stem)}, side.first_words()
            if 2 * sum(name in known for name in own) > len(own):
                side.settle("ids")
    for side in (a, b):
        side.settle("lines")
    # Blank lines are empty texts if that is what makes the counts agree.
    if len(a.rows) != len(b.rows) or not a.rows:
        for drop in (_without_last_blanks, lambda rows: [row for row in rows if not _is_blank_line(row)]):
            ours_left, theirs_left = drop(a.rows), drop(b.rows)
            if len(ours_left) == len(theirs_left) or len(ours_left) == 1:
                a.rows, b.rows = ours_left, theirs_left
                break
        else:
            _pad(a, b)
    while len(a.rows) == len(b.rows) > 1 and _is_blank_line(a.rows[-1]) and _is_blank_line(b.rows[-1]):
        del a.rows[-1], b.rows[-1]


def _is_blank_line(row: Row) -> bool:
    return row.fields.keys() == {"text"} and not row.fields["text"].strip()


def _without_last_blanks(rows: list[Row]) -> list[Row]:
    return rows[: max((i + 1 for i, row in enumerate(rows) if not _is_blank_line(row)), default=0)]


def _pad(a: Side, b: Side) -> None:
    """Trim the longer side's blank end; a file of nothing at all is one empty text."""
    shorter, longer = sorted((a, b), key=lambda side: len(side.rows))
    if not shorter.rows and len(longer.rows) == 1 and longer.rows[0].fields.keys() == {"text"}:
        shorter.rows = [Row(shorter.path, 1, {"text": ""})]
    elif len(_without_last_blanks(longer.rows)) <= len(shorter.rows):
        del longer.rows[len(shorter.rows) :]


def _id(row: Row) -> str:
    name = row.get("id")
    return "" if name is None else str(name).strip()


def _path(row: Row) -> str:
    """The audio as written, or else the id, in one spelling."""
    audio = "" if isinstance(row.audio, Command) else row.audio
    path = without_extension((audio or _id(row)).replace("\\", "/").removeprefix("./"))
    return path and segment_name(path, row.seconds("offset") if audio else None)


def _stem(row: Row) -> str:
    return _path(row).rpartition("/")[2]


def _in_folder(row: Row) -> str:
    return "/".join(os.path.join(row.file.parent if not row.line else "", _path(row)).split("/")[-2:])


def _by_name(references: Side, hypotheses: Side, texts: list[str | None]) -> Pairing:
    """By id or, where that leaves rows over, by as much of the audio's path as tells them apart."""
    best: tuple[int, str, list[str], list[str]] = (-1, "", [], [])
    keys: list[tuple[str, Callable[[Row], str]]] = [
        ("id", lambda row: _id(row) or _stem(row)),
        *(("file name", key) for key in (_path, _in_folder, _stem)),
    ]
    for method, key in keys:
        ours, theirs = list(map(key, references.rows)), list(map(key, hypotheses.rows))
        unique = set(ours) - {""}, set(theirs) - {""}
        if len(unique[0]) == len(ours) and len(unique[1]) == len(theirs):
            best = max(best, (len(unique[0] & unique[1]), method, ours, theirs), key=lambda found: found[0])
        if best[0] == min(len(ours), len(theirs)):
            break
    matches, method, ours, theirs = best
    if matches < 0:
        refuse([error for side in (references, hypotheses) for error in _repeats(side.rows, keys[0][1])])
    if not matches and theirs:
        raise InputError(
            f"{references.path} and {hypotheses.path} share no ids: one has {ours[0]!r}, the other {theirs[0]!r}. "
            "If they are plain lines, pass --layout lines"
        )
    remaining = dict(zip(theirs, texts, strict=True))
    pairs = _pairs(ours, references.rows, [remaining.pop(name, None) for name in ours])
    return Pairing(pairs, method, list(remaining))


def _repeats(rows: list[Row], key: Callable[[Row], str]) -> list[RowError]:
    firsts, errors = dict[str, Row](), []
    for row in rows:
        if not (name := key(row)):
            errors.append(row.error("broken line", "the row has no id"))
        elif (first := firsts.setdefault(name, row)) is not row:
            errors.append(row.error("duplicate id", f"the id {name} is also {place(first.file, first.line, row)}"))
    return errors


def _hypothesis(row: Row, role: str) -> str | None:
    """None where `harken transcribe` could not read the audio."""
    text = row.get(role)
    return None if text is None or (not text and row.fields.get("error")) else str(text)


def _pairs(names: list[str], rows: list[Row], hypotheses: Sequence[str | None]) -> list[Pair]:
    references = [row.get("text") for row in rows]
    if None in references:
        if references.count(None) == len(rows):
            raise UsageError(f"{rows[0].file}: name the references with --ref-column: {', '.join(rows[0].fields)}")
        refuse([row.error("empty text", "the row has no reference") for row in rows if row.get("text") is None])
    languages = [(language := row.get("language")) and str(language) for row in rows]
    return list(map(Pair, names, map(str, references), hypotheses, languages, rows, strict=True))
