"""Reports as single HTML files, with their audio inside and no scripts."""

import base64
import io
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import av
import jinja2
import numpy as np

from harken.audio import SAMPLE_RATE
from harken.corpus.check import Findings
from harken.corpus.reading import Reader
from harken.corpus.utterance import Utterance
from harken.errors import InputError
from harken.options import CorpusOptions
from harken.output_policy import guard_outputs
from harken.reports.score_text import method, span
from harken.scoring.alignment import excerpt
from harken.scoring.metrics import Score
from harken.text.display import format_count, visible

WORST = 30
LONGEST_CLIP = 60  # Seconds.
_MOST_STEPS = 3000
_USUAL_GROUPS = ("dialect", "language", "speaker")


def write_report(
    result: Score | Findings, path: str | os.PathLike[str], *, overwrite: bool = False, **options: Any
) -> None:
    """Write an HTML page for a score or a corpus check to `path`.

    A file that is not harken's own unedited output is replaced only with `overwrite`. `options`, the fields of
    `CorpusOptions`, locate a score's audio.
    """
    with reserve_report(Path(path), overwrite=overwrite) as save_report:
        save_report(result, **options)


@contextmanager
def reserve_report(
    path: Path | None, *, overwrite: bool, inputs: Iterable[str | Path] = ()
) -> Iterator[Callable[..., None]]:
    """Lock and check `path` before the work, and yield a function `save_report(result, **corpus_options)`.

    If `path` is None, that function does nothing.
    """
    with guard_outputs([path] if path else [], overwrite=overwrite, inputs=inputs) as guard:

        def save_report(result: Score | Findings, **options: Any) -> None:
            if path:
                guard.write_lines(path, [_render_report(result, CorpusOptions(**options))])

        yield save_report


def _render_report(result: Score | Findings, options: CorpusOptions) -> str:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("harken.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    pages.filters |= {"visible": visible, "span": span, "count": "{:,}".format, "decimal": "{:.2f}".format}
    pages.filters["format_count"] = format_count
    if isinstance(result, Score):
        return pages.get_template("score.html").render(_score_page(result, options))
    return pages.get_template("findings.html").render(_findings_page(result))


def _score_page(score: Score, options: CorpusOptions) -> dict[str, Any]:
    reader, worst = Reader(replace(options, name_pattern=None)), []
    for index in score.worst(WORST):
        pair = score.pairs[index]
        steps, cut = excerpt(score.alignment(index), _MOST_STEPS)
        utterance = reader.read(pair.row) if pair.row and pair.row.audio else None
        worst.append(
            {
                "pair": pair,
                "steps": steps,
                "cut": cut,
                "errors": score.each_errors[index],
                "length": score.lengths[index],
            }
            | {"audio": _clip(utterance) if isinstance(utterance, Utterance) else None, "lost": utterance is not None}
        )
    rows = [pair.row for pair in score.pairs if pair.row]
    usual = (field for field in _USUAL_GROUPS if len({row.get(field) and str(row.get(field)) for row in rows}) > 1)
    rates = Counter(min(10, -(-10 * e // max(1, n))) for e, n in zip(score.each_errors, score.lengths, strict=True))
    labels = ["0", *(f"≤{10 * tenth}" for tenth in range(1, 10)), ">90"]
    return {
        "score": score,
        "method": method(score),
        "groups": score.groups or {field: score.by(field) for field in usual},
        "histogram": [(label, rates[tenth]) for tenth, label in enumerate(labels)],
        "worst": worst,
    }


def _findings_page(findings: Findings) -> dict[str, Any]:
    return {
        "findings": findings,
        "figures": findings.as_dict(),
        "histogram": _durations(findings.durations),
        "kinds": Counter(problem.kind for problem in findings.problems).most_common(),
        "clips": {problem: _clip(utterance) for problem, utterance in findings.examples.items()},
    }


def _durations(seconds: Sequence[float]) -> list[tuple[str, int]]:
    edges = [1, 2, 4, 6, 8, 10, 15, 20, 30, 60]
    counts = np.bincount(np.searchsorted(edges, seconds), minlength=len(edges) + 1)
    return list(zip([*(f"≤{edge}" for edge in edges), f">{edges[-1]}"], counts.tolist(), strict=True))


def _clip(utterance: Utterance) -> str | None:
    """The start of the audio as a data URL. Every browser plays MP3."""
    length = min(utterance.length or LONGEST_CLIP, LONGEST_CLIP)
    with suppress(InputError):
        blocks = list(replace(utterance, offset=utterance.offset or 0, duration=length).recording().blocks())
        if not sum(map(len, blocks)):
            return None
        frame = av.AudioFrame.from_ndarray(np.concatenate(blocks).reshape(1, -1).clip(-1, 1), "flt", "mono")
        frame.sample_rate, file = SAMPLE_RATE, io.BytesIO()
        with av.open(file, "w", "mp3") as container:
            stream: Any = container.add_stream("mp3", SAMPLE_RATE, layout="mono", bit_rate=40_000)
            container.mux([*stream.encode(frame), *stream.encode(None)])
        return "data:audio/mpeg;base64," + base64.b64encode(file.getvalue()).decode()
    return None
