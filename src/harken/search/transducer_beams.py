"""The beam searches for transducers.

Each is written for one clip, as a generator that asks what may follow some prefixes on a frame. `together` answers
all of a batch's questions with one call of the predictor and one of the joiner.
"""

import math
from collections.abc import Generator, Hashable, Sequence
from dataclasses import dataclass
from heapq import nlargest
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from harken.graphs.lattice import Lattice
from harken.kernels.search.guide import fingerprint
from harken.kernels.search.paths import ARC, FINAL, NONE
from harken.models.heads import StatelessPredictor, TransducerHead
from harken.models.packing import Packing
from harken.search.guide import Choice, Guide
from harken.search.hypothesis import Candidate, Token, ranked


class Prefix:
    """A sequence of tokens. There is one object for each, so the predictor runs once for it."""

    __slots__ = ("_longer", "guide_state", "guided", "memory", "prediction", "previous", "settled", "token")

    def __init__(self, previous: int, token: int, memory: Tensor, guide_state: np.ndarray, guided: float) -> None:
        self.previous, self.token, self.guide_state, self.guided = previous, token, guide_state, guided
        self.settled = guided
        """`guided`, without the credit for an unfinished hotword."""
        self.memory = memory
        """The predictor's state: before the last token until there is a `prediction`, and then after it."""
        self.prediction: Tensor | None = None
        self._longer: dict[int, Prefix] = {}

    def then(self, token: int, guide: Guide) -> Prefix:
        if token not in self._longer:
            state, gain = guide.after(self.guide_state, token)
            self._longer[token] = Prefix(self.token, token, self.memory, state, self.guided + gain)
            self._longer[token].settled -= guide.credit(state)
        return self._longer[token]


class Outlook(NamedTuple):
    """What may follow a prefix, with log probabilities. Only a TDT has durations."""

    blank: float
    tokens: list[Choice]
    durations: list[tuple[int, float]]


class Path(NamedTuple):
    """Alignments of one prefix: their summed score, and the best one's tokens as nested (earlier, last) pairs."""

    score: float = 0.0
    trail: Any = None


type Search[Result] = Generator[tuple[int, list[Prefix]], list[Outlook], Result]


@dataclass(frozen=True)
class Beams:
    """They keep `size` prefixes or states, within `margin` of the best."""

    head: TransducerHead
    guide: Guide
    size: int
    margin: float
    max_symbols: int
    max_contexts: int

    def together[Result](self, searches: Sequence[Search[Result]], encoded: Tensor, packing: Packing) -> list[Result]:
        frames, offsets, results = self.head.project(encoded), packing.offsets.tolist(), {}
        questions = {clip: next(search) for clip, search in enumerate(searches)}
        while questions:
            rows = [offsets[clip] + frame for clip, (frame, prefixes) in questions.items() for _ in prefixes]
            outlooks = iter(self._look(frames[rows], [prefix for _, own in questions.values() for prefix in own]))
            for clip, (_, prefixes) in list(questions.items()):
                try:
                    questions[clip] = searches[clip].send([next(outlooks) for _ in prefixes])
                except StopIteration as end:
                    results[clip] = end.value
                    del questions[clip]
        return [results[clip] for clip in range(len(searches))]

    def _look(self, frames: Tensor, prefixes: list[Prefix]) -> list[Outlook]:
        head = self.head
        if fresh := [prefix for prefix in dict.fromkeys(prefixes) if prefix.prediction is None]:
            tokens = torch.tensor([prefix.token for prefix in fresh], device=frames.device)
            outputs = head.predictor(tokens, torch.stack([prefix.memory for prefix in fresh]))
            for prefix, prediction, memory in zip(fresh, *outputs, strict=True):
                prefix.prediction, prefix.memory = prediction, memory
        logits = head.joiner(frames + torch.stack([prefix.prediction for prefix in prefixes])).float().cpu()  # type: ignore[misc]
        scores, states = logits[:, : head.vocabulary].contiguous().numpy(), [prefix.guide_state for prefix in prefixes]
        choices = self.guide.likeliest(scores, states, min(self.size, head.vocabulary), self.margin, head.blank)
        steps = logits[:, head.vocabulary :].log_softmax(1).tolist()
        durations = (
            [pair for pair in zip(head.durations, row, strict=True) if pair[1] > -self._slack] for row in steps
        )
        return list(map(Outlook, scores[:, head.blank].tolist(), choices, durations, strict=True))

    @property
    def _slack(self) -> float:
        """How far behind the best an alignment of the same tokens may be."""
        return max(2.0, self.margin / 4)

    def _root(self) -> Prefix:
        return Prefix(self.head.blank, self.head.blank, self.head.predictor.start(1)[0], self.guide.start, 0.0)

    def modified(self, frames: int) -> Search[list[Candidate]]:
        """One token a frame; a TDT's may also take none, or several. A prefix has a path to each (frame, symbols)."""
        beam = {self._root(): {(0, 0): Path()}}
        while (now := min(place for paths in beam.values() for place in paths))[0] < frames:
            due, (frame, symbols) = {prefix: paths.pop(now) for prefix, paths in beam.items() if now in paths}, now
            outlooks = yield frame, list(due)
            floor = max(path.score + prefix.settled for prefix, path in due.items()) - self.margin
            for (prefix, (score, trail)), (blank, choices, durations) in zip(due.items(), outlooks, strict=True):
                steps = durations or [(1, 0.0)]
                for duration, own in steps:
                    _merge(beam[prefix], (min(frames, frame + max(1, duration)), 0), score + blank + own, trail)
                for token, chance, gain in choices:
                    if score + chance + prefix.guided + gain < floor:
                        break
                    paths = beam.setdefault(prefix.then(token, self.guide), {})
                    for duration, own in steps:
                        end = min(frames, frame + max(1, duration))
                        place = (end, 0) if duration or symbols + 1 >= self.max_symbols else (frame, symbols + 1)
                        _merge(paths, place, score + chance + own, (trail, (token, frame, end, chance)))
            beam = self._narrowed(beam)
        return self._candidates({prefix: paths[frames, 0] for prefix, paths in beam.items()})

    def _narrowed(self, beam: dict[Prefix, dict[Any, Path]]) -> dict[Prefix, dict[Any, Path]]:
        tops = {prefix: max(path.score for path in paths.values()) for prefix, paths in beam.items()}
        return {
            prefix: {place: path for place, path in beam[prefix].items() if path.score >= tops[prefix] - self._slack}
            for prefix in self._best(tops)
        }

    def _best(self, scores: dict[Prefix, float]) -> list[Prefix]:
        """Those that stay. One is the leader if no hotword is finished, or all could wait in one and lose words."""
        best = nlargest(self.size, scores, key=lambda prefix: scores[prefix] + prefix.guided)
        floor = scores[best[0]] + best[0].guided - self.margin
        sure = max(scores, key=lambda prefix: scores[prefix] + prefix.settled)
        return list(dict.fromkeys([*(prefix for prefix in best if scores[prefix] + prefix.guided >= floor), sure]))

    def graves(self, frames: int) -> Search[list[Candidate]]:
        """The best open path is extended, until enough that have left the frame are better (Graves, 2012)."""
        done = {self._root(): Path()}
        for frame in range(frames):
            known = dict(zip(done, (yield frame, list(done)), strict=True))
            waiting, done = {(prefix, 0): path for prefix, path in done.items()}, {}
            for _ in range(4 * self.size * self.max_symbols):
                prefix, symbols = max(waiting, key=lambda key: waiting[key].score + key[0].guided)
                score, trail = waiting.pop((prefix, symbols))
                leads = [path.score + other.settled - score - prefix.guided for other, path in done.items()]
                if sum(lead > 0 for lead in leads) >= self.size or max(leads, default=0) > self.margin:
                    break
                if prefix not in known:
                    (known[prefix],) = yield frame, [prefix]
                _merge(done, prefix, score + known[prefix].blank, trail)
                for token, chance, _ in known[prefix].tokens:
                    longer, step = prefix.then(token, self.guide), (trail, (token, frame, frame + 1, chance))
                    if symbols + 1 < self.max_symbols:
                        _merge(waiting, (longer, symbols + 1), score + chance, step)
                    else:  # As in greedy search, the frame is then left without a blank.
                        _merge(done, longer, score + chance, step)
                if not waiting:
                    break
            done = {prefix: done[prefix] for prefix in self._best({key: path.score for key, path in done.items()})}
        return self._candidates(done)

    def fast(self, frames: int) -> Search[Lattice]:
        """k2's: one token a frame, and paths meet where the predictor and the guide can no longer tell them apart."""
        stateless = isinstance(self.head.predictor, StatelessPredictor)
        states = [(0, self._root(), 0.0)]  # A node, its best prefix and its score.
        arcs, nodes = list[tuple[Any, ...]](), 1
        for frame in range(frames):
            outlooks, moves = (yield frame, [prefix for _, prefix, _ in states]), []
            for (node, prefix, score), (blank, choices, _) in zip(states, outlooks, strict=True):
                moves += [(score + move[1] + move[2], node, prefix, *move) for move in [(NONE, blank, 0.0), *choices]]
            moves.sort(key=lambda move: -move[0])
            states, targets, contexts = [], dict[Hashable, int](), set[Hashable]()
            for score, node, prefix, token, chance, gain in moves[: 8 * self.size]:
                if score < moves[0][0] - self.margin:
                    break
                context: Hashable = (prefix.previous, prefix.token) if token == NONE else (prefix.token, token)
                if stateless and context not in contexts and len(contexts) == self.max_contexts:
                    continue
                prefix = prefix if token == NONE else prefix.then(token, self.guide)
                key = (context := context if stateless else prefix), fingerprint(prefix.guide_state)
                if key not in targets and len(targets) < self.size and len(contexts | {context}) <= self.max_contexts:
                    targets[key], nodes = nodes, nodes + 1
                    contexts.add(context)
                    states.append((targets[key], prefix, score))
                if key in targets:
                    arcs.append((node, targets[key], frame, token, token, chance, gain))
        ends = ((node, self.guide.after(prefix.guide_state, None)[1]) for node, prefix, _ in states)
        return Lattice(np.array(arcs + [(node, nodes, frames, NONE, FINAL, 0, gain) for node, gain in ends], ARC))

    def _candidates(self, paths: dict[Prefix, Path]) -> list[Candidate]:
        candidates = []
        for prefix, (score, trail) in paths.items():
            tokens = []
            while trail:
                trail, (token, start, end, chance) = trail
                tokens.append(Token(token, start, end, math.exp(chance)))
            guided = prefix.guided + self.guide.after(prefix.guide_state, None)[1]
            candidates.append(Candidate(tokens[::-1], score, guided))
        return ranked(candidates)


def _merge(paths: dict[Any, Path], key: Hashable, score: float, trail: Any) -> None:
    if other := paths.get(key):
        trail = trail if score > other.score else other.trail
        score = max(score, other.score) + math.log1p(math.exp(-abs(score - other.score)))
    paths[key] = Path(score, trail)
