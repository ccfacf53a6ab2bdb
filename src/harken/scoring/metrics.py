"""Error rates, and all else that is counted from the alignments."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

from harken.corpus.rows import Row
from harken.corpus.transcripts.nist import parse_markup
from harken.errors import UsageError
from harken.options import ScoreOptions
from harken.scoring import sclite, statistics
from harken.scoring.alignment import Step, edits, steps
from harken.scoring.scheme import Scheme
from harken.text.display import format_count
from harken.text.segment import choose_segmenter

type Counts = tuple[int, int, int, int]
"""An utterance's reference length, substitutions, deletions and insertions."""


class Pair(NamedTuple):
    id: str
    reference: str
    hypothesis: str | None
    """None if the system gave none, which counts as deletions."""
    language: str | None = None
    row: Row | None = None
    is_nist_reference: bool = False
    """Whether `reference` is in sclite's syntax. If either text is, the pair is aligned as sclite does it."""
    is_nist_hypothesis: bool = False


class Tally:
    """Totals over some utterances. Rates are per cent of all their units, never a mean of rates."""

    def __init__(self, counts: Sequence[Counts]) -> None:
        self.counts, self.utterances = counts, len(counts)
        self.lengths, self.each_errors = [c[0] for c in counts], [c[1] + c[2] + c[3] for c in counts]
        self.reference_length, self.errors = sum(self.lengths), sum(self.each_errors)
        self.substitutions, self.deletions, self.insertions = (sum(c[i] for c in counts) for i in (1, 2, 3))
        self.error_rate = self.rate(self.errors)
        self.sentence_error_rate = 100 * (len(counts) - self.each_errors.count(0)) / max(1, len(counts))

    def rate(self, count: float) -> float:
        return 100 * count / max(1, self.reference_length)

    @cached_property
    def interval(self) -> tuple[float, float] | None:
        return statistics.interval(self.each_errors, self.lengths)

    def as_dict(self) -> dict[str, Any]:
        names = "error_rate errors reference_length substitutions deletions insertions utterances sentence_error_rate"
        return {name: getattr(self, name) for name in (*names.split(), "interval")}


class Comparison(NamedTuple):
    """Another system on the same references. `difference` is its error rate less the first's, in points."""

    other: Score
    difference: float
    interval: tuple[float, float] | None
    p_value: float

    @property
    def verdict(self) -> str:
        if self.p_value >= statistics.SIGNIFICANCE_LEVEL:
            return "The difference may be chance"
        return f"The {'second' if self.difference < 0 else 'first'} system is significantly better"


class Score(Tally):
    """A system's result. `missing` has the ids that it gave no hypothesis for."""

    def __init__(self, pairs: Sequence[Pair], options: ScoreOptions) -> None:
        self.pairs, self._scheme = pairs, Scheme(options)
        counts, units, mistakes = [], self._scheme.units, list[tuple[str | None, str | None]]()
        for pair in pairs:
            if pair.is_nist_reference or pair.is_nist_hypothesis:
                alignment = self._align_as_sclite(pair)
                kinds = Counter(step.kind for step in alignment)
                length = len(alignment) - kinds["insertion"]
                counts.append((length, kinds["substitution"], kinds["deletion"], kinds["insertion"]))
                mistakes += (step for step in alignment if step.kind != "correct")
                continue
            reference_text, hypothesis_text, language = pair.reference, pair.hypothesis, pair.language
            reference, substitutions, deletions, insertions = units(reference_text, language, True), 0, 0, 0
            if hypothesis_text != reference_text:
                hypothesis = units(hypothesis_text or "", language)
                for kind, i, j in edits(reference, hypothesis):
                    if kind == "replace":
                        substitutions += 1
                        mistakes.append((reference[i], hypothesis[j]))
                    elif kind == "delete":
                        deletions += 1
                        mistakes.append((reference[i], None))
                    else:
                        insertions += 1
                        mistakes.append((None, hypothesis[j]))
            counts.append((len(reference), substitutions, deletions, insertions))
        super().__init__(counts)
        self._scheme.check()
        self._mistakes = Counter(mistakes)
        self.unit, self.segmenter, self.normalizer = options.unit, self._scheme.segmenter, self._scheme.normalizer
        self.missing = [pair.id for pair in pairs if pair.hypothesis is None]
        self.unmatched: list[str] = []
        """The ids of hypotheses that have no reference, and so were not scored."""
        self.paired_by = "position"
        self.groups: dict[str, dict[str, Tally]] = {}
        self.comparison: Comparison | None = None

    def __repr__(self) -> str:
        return f"<Score {self.error_rate:.2f}%: {self.format_errors(self.errors, self.reference_length)}>"

    def format_errors(self, error_count: int, reference_length: int) -> str:
        """Return a phrase such as `1 error in 18 words`."""
        return f"{format_count(error_count, 'error')} in {format_count(reference_length, self.units[:-1])}"

    @property
    def units(self) -> str:
        return {"word": "words", "char": "characters", "syllable": "syllables"}[self.unit]

    @property
    def title(self) -> str:
        return f"{self.units[:-1].capitalize()} error rate"

    @property
    def versions(self) -> dict[str, str]:
        return self._scheme.versions

    def alignment(self, index: int) -> list[Step]:
        pair, units = self.pairs[index], self._scheme.units
        if pair.is_nist_reference or pair.is_nist_hypothesis:
            return self._align_as_sclite(pair)
        return list(steps(units(pair.reference, pair.language), units(pair.hypothesis or "", pair.language)))

    def _align_as_sclite(self, pair: Pair) -> list[Step]:
        def tokenize_text(text: str, is_nist: bool, is_reference: bool) -> list[sclite.Slot]:
            def tokenize(words: str) -> list[str]:
                units = list(self._scheme.units(words, pair.language, is_reference))
                # Characters include the space between two words, which the markup would otherwise hide.
                is_spaced = self._scheme.options.unit == "char" and choose_segmenter(words) == "space"
                return [" ", *units] if units and is_spaced else units

            slots = sclite.tokenize_items(parse_markup(text) if is_nist else [text], tokenize)
            return sclite.remove_leading_space(slots)

        reference = tokenize_text(pair.reference, pair.is_nist_reference, True)
        hypothesis = tokenize_text(pair.hypothesis or "", pair.is_nist_hypothesis, False)
        return list(sclite.align_slots(reference, hypothesis))

    def worst(self, count: int) -> list[int]:
        """The indexes of the utterances with most errors."""
        wrong = (i for i, errors in enumerate(self.each_errors) if errors)
        return heapq.nlargest(count, wrong, key=lambda i: (self.each_errors[i], -self.lengths[i]))

    def confusions(self, count: int) -> list[tuple[Step, int]]:
        """The commonest mistakes, each with how often it was made."""
        return [(Step(*mistake), times) for mistake, times in self._mistakes.most_common(count)]

    def by(self, field: str) -> dict[str, Tally]:
        """A tally for each value of one of the references' fields; rows without one are under ''."""
        groups = defaultdict(list)
        for pair, counts in zip(self.pairs, self.counts, strict=True):
            groups[(pair.row and pair.row.label(field)) or ""].append(counts)
        if list(groups) == [""]:
            row = self.pairs[0].row
            raise UsageError(f"no row has a {field}; the fields are {', '.join(row.fields) if row else 'none'}")
        return {value: Tally(groups[value]) for value in sorted(groups)}

    def compare(self, other: Score) -> Comparison:
        """Test whether `other`, a second system on the same references, has a different error rate."""
        has_same_texts = [pair.reference for pair in self.pairs] == [pair.reference for pair in other.pairs]
        if self.lengths != other.lengths and not has_same_texts:
            raise UsageError("two systems can be compared only on the same references, in the same order")
        # With alternatives, the number of reference words depends on the system.
        scale = max(1, self.reference_length) / max(1, other.reference_length)
        differences = [scale * b - a for a, b in zip(self.each_errors, other.each_errors, strict=True)]
        p_value, interval = statistics.run_permutation_test(differences, self.lengths)
        return Comparison(other, self.rate(sum(differences)), interval, p_value)

    def as_dict(self) -> dict[str, Any]:
        names = "unit segmenter normalizer versions paired_by missing unmatched"
        result = super().as_dict() | {name: getattr(self, name) for name in names.split()}
        result["confusions"] = [step._asdict() | {"count": count} for step, count in self.confusions(20)]
        if self.groups:
            result["by"] = {f: {value: t.as_dict() for value, t in group.items()} for f, group in self.groups.items()}
        if self.comparison:
            other = Tally.as_dict(self.comparison.other) | {"missing": self.comparison.other.missing}
            result["comparison"] = self.comparison._asdict() | {"other": other}
        return result
