"""Scoring texts, and scoring files."""

import os
import sys
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from harken.corpus.reading import NamePattern
from harken.errors import HarkenError, InputError, UsageError
from harken.options import CorpusOptions, ScoreFileOptions, ScoreOptions
from harken.scoring.metrics import Pair, Score
from harken.scoring.oracle import nearest
from harken.scoring.pairing import Pairing, between, within
from harken.scoring.scheme import Scheme
from harken.scoring.texts import read_hypotheses, read_side

type Texts = str | Iterable[object] | Mapping[Any, object]


def score(references: Texts, hypotheses: Texts, **options: Any) -> Score:
    """Score two texts, two lists of texts, or two mappings from id to text. A `Transcript` counts as its text.

    Two pandas Series are paired by index. `options` are the fields of `ScoreOptions`.
    """
    references, hypotheses = _index_series(references, hypotheses)
    if isinstance(references, Mapping) != isinstance(hypotheses, Mapping):
        raise UsageError("to pair by id, both references and hypotheses must be mappings")
    ours, theirs = _by_id(references), _by_id(hypotheses)
    if not isinstance(references, Mapping) and len(ours) != len(theirs):
        raise UsageError(f"there are {len(ours)} references but {len(theirs)} hypotheses")
    if not ours or None in ours.values():
        raise UsageError("a reference is None" if ours else "there are no references")
    hypothesis_ids = set(theirs)
    pairs = [Pair(name, text or "", theirs.pop(name, None)) for name, text in ours.items()]
    method = "id" if isinstance(references, Mapping) else "position"
    if len(theirs) and all(pair.id not in hypothesis_ids for pair in pairs):
        raise UsageError(f"references and hypotheses share no ids: {pairs[0].id!r} against {next(iter(theirs))!r}")
    result = _score(Pairing(pairs, method, list(theirs)), ScoreOptions(**options))
    if not result.reference_length:
        raise UsageError(f"the references have no {result.units}, so there is no error rate")
    return result


def _index_series(references: Any, hypotheses: Any) -> tuple[Texts, Texts]:
    """Convert each pandas Series to a mapping if the other side also has ids, and to a list otherwise."""
    pandas = sys.modules.get("pandas")
    if pandas is None:
        return references, hypotheses
    sides = (references, hypotheses)
    has_ids = all(isinstance(side, pandas.Series | Mapping) for side in sides)
    are_series = all(isinstance(side, pandas.Series) for side in sides)

    def convert_series(series: Any) -> Texts:
        texts = [None if is_missing else text for text, is_missing in zip(series, series.isna(), strict=True)]
        if has_ids and series.index.is_unique:
            return dict(zip(series.index, texts, strict=True))
        if has_ids and not (are_series and references.index.equals(hypotheses.index)):
            label = series.index[series.index.duplicated()][0]
            raise UsageError(f"cannot pair by index: the label {label!r} is repeated, and the two indexes differ")
        return texts

    converted = [convert_series(side) if isinstance(side, pandas.Series) else side for side in sides]
    return converted[0], converted[1]


def _by_id(texts: Texts) -> dict[str, str | None]:
    many = [texts] if isinstance(texts, str) or not isinstance(texts, Iterable) else texts
    found: dict[str, str | None] = {}
    for name, text in many.items() if isinstance(many, Mapping) else enumerate(many):
        if text is None or isinstance(text, HarkenError):  # As `transcribe_many` yields for a bad input.
            found[str(name)] = None
        elif isinstance(text := getattr(text, "text", text), str):
            found[str(name)] = text
        else:
            raise UsageError(f"texts must be strings, but {name} is {text!r:.40}; for files, call score_files")
    return found


def score_files(
    reference: str | os.PathLike[str], hypothesis: str | os.PathLike[str] | None = None, **options: Any
) -> Score:
    """What `harken score` does. `options` are the fields of `ScoreOptions`, `ScoreFileOptions` and `CorpusOptions`."""
    settings, files = ScoreOptions.take(options), ScoreFileOptions.take(options)
    reading = CorpusOptions(**options)
    ours = replace(reading, text_column=files.ref_column or reading.text_column)
    outputs = {"pred_text": files.hyp_column, "second": None if files.compare else files.compare_column}
    inside = {role: name for role, name in outputs.items() if name and hypothesis is None}

    def system(path: str | os.PathLike[str] | None, column: str | None, role: str = "pred_text") -> Score:
        references = read_side(Path(reference), ours, is_table=bool(inside), layout=files.layout)
        if inside:
            references.name_columns(inside, ours.chosen_columns)
        if path is None:
            pairing = within(references, role)
        else:
            hypotheses = read_hypotheses(Path(path), column, reading, files.layout)
            references.is_verbatim = hypotheses.is_verbatim = settings.normalize == "none"
            pairing = between(references, hypotheses, files.layout)
        pairing = _with_fields(pairing, reading.name_pattern)
        if files.oracle and role == "pred_text":
            if path is not None:
                raise UsageError("--oracle takes one file: the jsonl that transcribe --nbest wrote for a corpus")
            scheme = Scheme(settings)
            pairing = pairing._replace(pairs=[nearest(pair, scheme) for pair in pairing.pairs])
        return _score(pairing, settings)

    result = system(hypothesis, files.hyp_column)
    if not result.reference_length:
        raise InputError(f"{reference}: the references have no {result.units}, so there is no error rate")
    result.groups = {field: result.by(field) for field in ([files.by] if isinstance(files.by, str) else files.by)}
    if files.compare or files.compare_column:
        result.comparison = result.compare(
            system(files.compare or hypothesis, files.compare_column or files.hyp_column, "second")
        )
    return result


def _with_fields(pairing: Pairing, name_pattern: str | None) -> Pairing:
    if name_pattern:
        pattern = NamePattern(name_pattern)
        for i, pair in enumerate(pairing.pairs):
            if pair.row:
                row = pattern.apply(pair.row, pair.row.audio or pair.id)
                pairing.pairs[i] = pair._replace(row=row, language=row.label("language"))
    return pairing


def _score(pairing: Pairing, options: ScoreOptions) -> Score:
    result = Score(pairing.pairs, options)
    result.paired_by, result.unmatched = pairing.method, list(pairing.unmatched)
    return result
