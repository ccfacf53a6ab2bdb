"""The unit that every transcript reader returns."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from harken.text.marks import QUESTIONS, STOPS

_MAX_PAUSE_SECONDS = 0.7  # A longer pause between two words ends an utterance.
_MAX_UTTERANCE_SECONDS = 20.0  # Below the longest training row that every model accepts.


@dataclass(frozen=True, slots=True)
class Turn:
    """What one speaker says in one cue, interval or line. Times are seconds, and channels count from 1."""

    text: str
    start: float | None = None
    end: float | None = None
    speaker: str | None = None
    channel: int | None = None
    starts_paragraph: bool = True
    """False for a line of typed text that directly follows a line of the same turn."""


def merge_turns(turns: Sequence[Turn]) -> Turn:
    """Return one turn that covers `turns`. It has a speaker or a channel only if they all share it."""
    speakers = {turn.speaker for turn in turns}
    channels = {turn.channel for turn in turns}
    return replace(
        turns[0],
        text=" ".join(turn.text for turn in turns),
        end=turns[-1].end,
        speaker=speakers.pop() if len(speakers) == 1 else None,
        channel=channels.pop() if len(channels) == 1 else None,
    )


def group_into_utterances(words: Iterable[Turn]) -> Iterator[Turn]:
    """Merge one speaker's timed `words`, which are in time order, into utterances that end at pauses."""
    return _merge_runs(words, lambda run, word: (word.end or 0) - (run[0].start or 0) > _MAX_UTTERANCE_SECONDS)


def group_into_sentences(turns: Iterable[Turn]) -> Iterator[Turn]:
    """Merge each run of timed `turns` in which one speaker continues a sentence without a pause."""
    return _merge_runs(
        turns, lambda run, turn: run[-1].text[-1] in STOPS + QUESTIONS or turn.speaker != run[-1].speaker
    )


def _merge_runs(turns: Iterable[Turn], ends_run: Callable[[list[Turn], Turn], bool]) -> Iterator[Turn]:
    """Merge consecutive `turns`. A run ends at a pause, or where `ends_run(run, next_turn)` is true."""
    run: list[Turn] = []
    for turn in turns:
        if run and ((turn.start or 0) - (run[-1].end or 0) > _MAX_PAUSE_SECONDS or ends_run(run, turn)):
            yield merge_turns(run)
            run = []
        run.append(turn)
    if run:
        yield merge_turns(run)


def sort_by_start(turns: Iterable[Turn]) -> list[Turn]:
    return sorted(turns, key=lambda turn: turn.start or 0)
