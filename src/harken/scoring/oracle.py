"""The best that n-best lists could do. It needs the reference, so it measures a search and is no result."""

from itertools import accumulate, pairwise

from harken.errors import UsageError
from harken.scoring.alignment import edits, steps
from harken.scoring.metrics import Pair
from harken.scoring.scheme import Scheme


def nearest(pair: Pair, scheme: Scheme) -> Pair:
    """The pair with, from each list, the hypothesis nearest to the part of the reference that its first one covers."""
    if pair.hypothesis is None or pair.row is None:
        return pair
    try:
        lists = [[str(each["text"]) for each in entry["hypotheses"]] for entry in pair.row.fields["nbest"]]
        firsts = [scheme.units(texts[0], pair.language) for texts in lists]
    except (KeyError, TypeError, IndexError) as error:
        raise UsageError(f"{pair.row.file}:{pair.row.line}: has no n-best list; make one with --nbest") from error
    reference, read, cuts = scheme.units(pair.reference, pair.language), 0, []
    for step in steps(reference, [unit for units in firsts for unit in units]):
        cuts += [read] * (step.hypothesis is not None)  # Where in the reference each of their units is.
        read += step.reference is not None
    inner = [[*cuts, read][count] for count in accumulate(map(len, firsts[:-1]))]

    def best(texts: list[str], start: int, end: int) -> str:
        return min(texts, key=lambda text: len(edits(reference[start:end], scheme.units(text, pair.language))))

    chosen = " ".join(best(texts, *span) for texts, span in zip(lists, pairwise([0, *inner, read]), strict=False))
    return pair._replace(hypothesis=best([pair.hypothesis, chosen], 0, read))
