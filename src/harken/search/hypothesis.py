"""What a search finds."""

from collections.abc import Iterable
from typing import NamedTuple


class Token(NamedTuple):
    """A token, the encoder frames from `start` to before `end` that it covers, and its probability."""

    id: int
    start: int
    end: int
    probability: float


type Hypothesis = list[Token]


class Candidate(NamedTuple):
    """A hypothesis with the parts of its score, each already weighted. A search gives its candidates best first."""

    tokens: Hypothesis
    acoustic: float = 0.0
    guided: float = 0.0
    attention: float = 0.0

    @property
    def score(self) -> float:
        return self.acoustic + self.guided + self.attention

    @property
    def ids(self) -> list[int]:
        return [token.id for token in self.tokens]


def ranked(candidates: Iterable[Candidate]) -> list[Candidate]:
    return sorted(candidates, key=lambda candidate: -candidate.score)
