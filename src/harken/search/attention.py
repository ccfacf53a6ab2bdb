"""The search for attention heads. Greedy search is a beam of one, and sampling is greedy search with noise."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate, cycle, islice, pairwise
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from harken.kernels.lattice import IMPOSSIBLE
from harken.kernels.replay import repeated
from harken.kernels.warping import warp
from harken.models.packing import Packing, sent
from harken.models.transformer import AttentionHead, Decoding, Memory
from harken.search.guide import Choice, Guide
from harken.search.hypothesis import Candidate, Hypothesis, Token
from harken.search.scorers import Forbidden, Scorer

_MOST_FAVOUR = 8.0
_AHEAD = 6


@dataclass(frozen=True)
class Query:
    """What to decode from one clip, of which the first `frames` are not padding."""

    prefix: list[int]
    end: int
    frames: int
    scorers: Sequence[Scorer] = ()
    beam: int = 1
    temperature: float = 0.0
    limit: int = 10**9
    """Tokens, if fewer than the head has room for."""
    guide: Guide | None = None
    margin: float = 12.0
    """With a guide: how far below the likeliest token another may be."""

    @property
    def is_plain(self) -> bool:
        """Greedy, with the same tokens forbidden at every step after the first."""
        is_greedy = self.beam == 1 and not (self.temperature or self.guide)
        return is_greedy and all(isinstance(scorer, Forbidden) for scorer in self.scorers)


class Decoded(NamedTuple):
    tokens: Hypothesis
    """Of a loop, only the first round."""
    outcome: Literal["ended", "limit", "loop"]
    mean_log_probability: float
    order: float = 1.0
    """Near 1 if the decoder's attention went through the clip once, from start to end."""
    candidates: Sequence[Candidate] = ()
    """It and the others that came to an end, best first. Theirs have no times."""

    def repeats(self, shortest: int, times: int) -> list[re.Match[str]]:
        """Where a run of at least `shortest` tokens comes at least `times` in a row."""
        text = "".join(chr(0x10000 + token.id) for token in self.tokens)
        return list(re.finditer(rf"(.{{{shortest},}}?)\1{{{times - 1},}}", text))


class _Path(NamedTuple):
    tokens: tuple[int, ...]
    scores: tuple[float, ...]
    total: float
    states: tuple[Any, ...]
    entry: int | None
    """The decoder's, from which the last token was predicted."""
    guide_state: Any = None
    favour: tuple[float, float] = (0.0, 0.0)
    """The guide's gains over the latest run of tokens that had any, and what those tokens cost."""

    def favoured(self, score: float, gain: float) -> tuple[float, tuple[float, float]]:
        """What counts of a gain, and the next `favour`.

        Nothing ties a decoder to the time that has passed, so if a hotword made a profit it would repeat it for ever.
        """
        (gains, cost), (more, dearer) = self.favour, (self.favour[0] + gain, self.favour[1] - score * (gain > 0))
        counted = min(more, dearer, _MOST_FAVOUR) - min(gains, cost, _MOST_FAVOUR)
        return counted, (more, dearer) if gain > 0 else (0, 0)


@dataclass
class _Beam:
    query: Query
    limit: int
    live: list[_Path]
    ended: list[_Path] = field(default_factory=list)
    stopped: _Path | None = None
    random: torch.Generator = field(default_factory=lambda: torch.Generator().manual_seed(0))

    @classmethod
    def start(cls, query: Query, context: int) -> _Beam:
        root = _Path(
            (), (), 0.0, tuple(scorer.start() for scorer in query.scorers), None, query.guide and query.guide.start
        )
        return cls(query, min(query.limit, context - len(query.prefix)), [root])

    def extend(self, logits: Tensor, entries: list[int]) -> None:
        """Each live path's (vocabulary,) logits, and the entry that they came from."""
        for path, row in zip(self.live, logits, strict=True):
            for scorer, state in zip(self.query.scorers, path.states, strict=True):
                scorer.adjust(state, row)
        self.take(self._choices(logits), entries)

    def take(self, offered: list[list[Choice]], entries: list[int]) -> None:
        query, candidates = self.query, []
        for path, entry, choices in zip(self.live, entries, offered, strict=True):
            for token, score, gain in choices:
                gain, favour = path.favoured(score, gain)
                candidates.append((path.total + score + gain, score, token, path, entry, favour))
        self.live = []
        for total, score, token, path, entry, favour in sorted(candidates, key=lambda candidate: -candidate[0]):
            if len(self.live) == query.beam or total == -torch.inf:
                break
            states = tuple(scorer.advance(s, token) for scorer, s in zip(query.scorers, path.states, strict=True))
            guided = query.guide and query.guide.after(path.guide_state, token)[0]
            longer = _Path((*path.tokens, token), (*path.scores, score), total, states, entry, guided, favour)
            (self.ended if token == query.end else self.live).append(longer)
        if self.live and (len(self.live[0].tokens) == self.limit or loop_end(self.live[0].tokens)):
            self.stopped = self.live[0]
        # A guide fills the beam with near twins, which end together.
        leading = query.guide and self.live and all(self.live[0].total > path.total for path in self.ended)
        if self.stopped or (len(self.ended) >= query.beam and not leading):
            self.live = []

    def _choices(self, logits: Tensor) -> list[list[Choice]]:
        query, count = self.query, min(self.query.beam + 1, logits.shape[1])  # One more, since one may be the end.
        if query.guide:
            finite, states = logits.clamp(min=IMPOSSIBLE).numpy(force=True), [path.guide_state for path in self.live]
            return query.guide.likeliest(finite, states, count, query.margin)
        scores = logits.log_softmax(1)
        if query.temperature:
            noise = torch.empty(scores.shape).exponential_(generator=self.random).log().to(scores.device)
            tokens = (scores / query.temperature - noise).argmax(1, keepdim=True)
        else:
            tokens = scores.topk(count).indices if query.beam > 1 else scores.argmax(1, keepdim=True)
        rows = zip(tokens.tolist(), scores.gather(1, tokens).tolist(), strict=True)
        return [[(*pair, 0.0) for pair in zip(*row, strict=True)] for row in rows]

    def result(self, decoding: Decoding) -> Decoded:
        ended = sorted(self.ended, key=lambda path: -path.total / len(path.tokens))
        path = ended[0] if ended else self.stopped
        assert path and path.entry is not None
        count = len(path.tokens) - 1 if self.ended else loop_end(path.tokens) or len(path.tokens)
        edges, order = _edges(decoding.attention(path.entry, len(path.tokens))[: count + 1, : self.query.frames])
        spans = zip(path.tokens[:count], pairwise(edges), torch.tensor(path.scores).exp().tolist(), strict=False)
        outcome: Any = "ended" if self.ended else "loop" if count < len(path.tokens) else "limit"
        tokens = [Token(token, *span, probability) for token, span, probability in spans]
        others = ([Token(token, 0, 0, 0) for token in other.tokens[:-1]] for other in ended[1:])
        pairs = zip([tokens, *others], ended or [path], strict=True)
        candidates = [Candidate(text, sum(own.scores), own.total - sum(own.scores)) for text, own in pairs]
        return Decoded(tokens, outcome, max(sum(path.scores), path.total) / len(path.tokens), order, candidates)


def search(
    head: AttentionHead, memory: Memory, queries: Sequence[Query | None], ahead: int | None = None
) -> list[Decoded | None]:
    """A result for each of the memory's clips that has a query.

    Where no query needs the host to choose a token, the decoder goes `ahead` steps by itself: by default, on a GPU.
    """
    ahead = _AHEAD * (not head.positions.is_cpu) if ahead is None else ahead
    ahead *= all(query.is_plain for query in queries if query)
    beams = [_Beam.start(query, head.context) if query else None for query in queries]
    rows = Packing(tuple(len(query.prefix) if query else 0 for query in queries))
    room = [beam.query.beam * beam.limit for beam in beams if beam]
    decoding = Decoding(head, memory, sum(rows.lengths) + (len(beams) * max(room, default=0) if ahead else sum(room)))
    tokens = [token for query in queries if query for token in query.prefix]
    parents = [None if entry in rows.offsets else entry - 1 for entry in range(len(tokens))]
    tips = [end - 1 for end, query in zip(accumulate(rows.lengths), queries, strict=True) if query]
    while tokens:
        first, active = len(decoding), [beam for beam in beams if beam and beam.live]
        if ahead and first:
            _run_ahead(decoding, beams, ahead)
            break
        logits = head.output(decoding.step(tokens, parents, rows)[tips]).float()
        spans = pairwise(accumulate([0, *(len(beam.live) for beam in active)]))
        for beam, (start, end) in zip(active, spans, strict=True):
            beam.extend(logits[start:end], [first + tip for tip in tips[start:end]])
        paths = [path for beam in active for path in beam.live]
        tokens, parents, tips = [p.tokens[-1] for p in paths], [p.entry for p in paths], list(range(len(paths)))
        rows = Packing(tuple(len(beam.live) if beam else 0 for beam in beams))
    return [beam.result(decoding) if beam else None for beam in beams]


def _run_ahead(decoding: Decoding, beams: list[_Beam | None], ahead: int) -> None:
    """Greedy steps whose tokens go from one to the next on the device. What comes after a clip's end is dropped."""
    head, first, live = decoding.head, len(decoding), {row: b for row, b in enumerate(beams) if b and b.live}
    penalties = head.positions.new_zeros(len(beams), head.vocabulary, dtype=torch.float32)
    for row, beam in live.items():
        for scorer, state in zip(beam.query.scorers, beam.live[0].states, strict=True):
            scorer.adjust(state, penalties[row])
    paths = [live[row].live[0] if row in live else None for row in range(len(beams))]
    tokens, most = (
        sent([p.tokens[-1] if p else 0 for p in paths], penalties.device),
        max(b.limit for b in live.values()),
    )
    decode = decoding.straight_on([path and path.entry for path in paths], most - 1)

    def step() -> Tensor:
        scores, best = (head.output(decode(tokens)) + penalties).log_softmax(1).max(1)
        return torch.stack([tokens.copy_(best).float(), scores], 1)

    steps, entries = islice(repeated(step), most - 1), iter(range(first, len(decoding)))
    coming = list(islice(steps, ahead))
    while any(beam.live for beam in live.values()):
        results, coming = torch.cat(coming).tolist(), list(islice(steps, ahead))  # It works on while these are read.
        for (token, score), entry, own in zip(results, entries, cycle(beams), strict=False):
            if own and own.live:
                own.take([[(int(token), score, 0.0)]], [entry])


def first_probabilities(head: AttentionHead, memory: Memory, start: int) -> Tensor:
    """(clips, vocabulary): what follows the start token. Whisper names the language there, or says there is none."""
    count = len(memory.packing.lengths)
    logits: Tensor = head.output(
        Decoding(head, memory, count).step([start] * count, [None] * count, Packing((1,) * count))
    )
    return logits.float().softmax(1).cpu()


def loop_end(tokens: Sequence[int]) -> int | None:
    """If the tokens end by repeating themselves longer than people do, where the first round ends."""
    for period in range(1, len(tokens) // 3 + 1):
        start = len(tokens) - period
        while start and tokens[start - 1] == tokens[start - 1 + period]:
            start -= 1
        length = len(tokens) - start
        if length >= max(40, 4 * period) or length >= max(90, 3 * period):
            return start + period
    # A loop may also stutter, with small changes in each round.
    last = tokens[-64:]
    return len(tokens) - 56 if len(last) == 64 and len(set(zip(last, last[1:], last[2:], strict=False))) < 16 else None


def without_stutter(result: Decoded) -> Decoded:
    """A result that never came to an end cannot be trusted with repeats: of three or more in a row, one is kept."""
    if result.outcome == "ended":
        return result
    kept = list(result.tokens)
    for match in reversed(result.repeats(1, 3)):
        del kept[match.end(1) : match.end()]
    return result._replace(tokens=kept)


def _edges(attention: Tensor) -> tuple[list[int], float]:
    """From (tokens, frames) attention, the frame at which each token starts, then the end; and how well that fits."""
    # Some frames draw attention at every step: what counts is which token looks at a frame most.
    gains = (attention / (attention.norm(dim=0) + 1e-9)).contiguous().numpy(force=True)
    edges = [*warp(gains).tolist(), attention.shape[1]]
    fit = sum(row[start:end].sum() for row, (start, end) in zip(gains, pairwise(edges), strict=True))
    return edges, float(fit / (gains.max(0).sum() + 1e-9))
