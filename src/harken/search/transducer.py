"""Greedy search for transducer heads."""

from dataclasses import dataclass, field
from itertools import islice

import torch
from torch import Tensor

from harken.kernels.replay import repeated
from harken.models.heads import TransducerHead
from harken.models.packing import Packing, sent
from harken.search.hypothesis import Hypothesis, Token

_UNWATCHED = 16  # Steps.


@dataclass
class Path:
    """One clip's progress."""

    offset: int
    length: int
    max_symbols: int
    frame: int = 0
    symbols: int = 0  # Tokens so far on this frame.
    tokens: Hypothesis = field(default_factory=list)

    def advance(self, head: TransducerHead, token: int, duration: int, probability: float) -> None:
        if token != head.blank:
            self.tokens.append(Token(token, self.frame, min(self.length, self.frame + max(1, duration)), probability))
            self.symbols += 1
        if duration or token == head.blank or self.symbols == self.max_symbols:
            self.frame += max(1, duration)
            self.symbols = 0


def greedy(head: TransducerHead, encoded: Tensor, packing: Packing, max_symbols: int) -> list[Hypothesis]:
    """Label-looping (Bataev et al., 2024): skip blanks until each clip has a token, then run the predictor once."""
    if not encoded.is_cpu:
        return in_lockstep(head, encoded, packing, max_symbols)
    frames = head.project(encoded)
    paths = [Path(*span, max_symbols) for span in zip(packing.offsets.tolist(), packing.lengths, strict=False)]
    active, state = paths, head.predictor.start(len(paths))
    while active:
        last = [path.tokens[-1].id if path.tokens else head.blank for path in active]
        prediction, state = head.predictor(torch.tensor(last, device=frames.device), state)
        rows = next_tokens(head, frames, prediction, active)
        if len(rows) < len(active):
            active, state = [active[row] for row in rows], state[rows]
    return [path.tokens for path in paths]


def next_tokens(head: TransducerHead, frames: Tensor, prediction: Tensor, paths: list[Path]) -> list[int]:
    """Move each path past its next token, and return the rows of those that have frames left."""
    waiting = list(range(len(paths)))
    while waiting:
        current = frames[[paths[row].offset + paths[row].frame for row in waiting]]
        logits = head.joiner(current + (prediction if len(waiting) == len(paths) else prediction[waiting])).float()
        probabilities, tokens = logits[:, : head.vocabulary].softmax(1).max(1)
        choices = logits[:, head.vocabulary :].argmax(1).tolist() if head.durations else None
        steps, waiting = zip(waiting, tokens.tolist(), probabilities.tolist(), strict=True), []
        for i, (row, token, probability) in enumerate(steps):
            paths[row].advance(head, token, head.durations[choices[i]] if choices else 0, probability)
            if token == head.blank and paths[row].frame < paths[row].length:
                waiting.append(row)
    return [row for row, path in enumerate(paths) if path.frame < path.length]


def in_lockstep(head: TransducerHead, encoded: Tensor, packing: Packing, max_symbols: int) -> list[Hypothesis]:
    """The same tokens for a GPU: every clip takes a step at once, and the host looks only now and then."""
    frames, device, count = head.project(encoded), encoded.device, len(packing.lengths)
    at, ends, durations = (sent(x, device) for x in (packing.offsets[:-1], packing.offsets[1:], head.durations or [0]))
    at, last, symbols = at.clone(), ends - 1, torch.zeros_like(at)
    prediction, state = head.predictor(torch.full_like(at, head.blank), head.predictor.start(count))

    def step() -> Tensor:
        logits = head.joiner(frames[at.minimum(last)] + prediction).float()
        probabilities, tokens = logits[:, : head.vocabulary].softmax(1).max(1)
        duration = durations[logits[:, head.vocabulary :].argmax(1)] if head.durations else durations.expand(count)
        emits, (new_prediction, new_state) = tokens != head.blank, head.predictor(tokens, state)
        torch.where(emits[:, None], new_prediction, prediction, out=prediction)
        torch.where(emits.view(-1, *[1] * (state.ndim - 1)), new_state, state, out=state)
        stays = emits & (duration == 0) & (symbols.add_(1) < max_symbols)
        at.add_(duration.clamp(min=1) * ~stays)
        symbols.mul_(stays)
        return torch.stack([tokens.float(), duration.float(), probabilities], 1)

    steps, results = list[Tensor](), repeated(step)
    while not steps or (at < ends).any():
        steps += islice(results, _UNWATCHED)
    paths = [Path(0, length, max_symbols) for length in packing.lengths]
    for path, own in zip(paths, torch.stack(steps, 1).tolist(), strict=True):
        for token, taken, probability in own:
            if path.frame < path.length:
                path.advance(head, int(token), int(taken), probability)
    return [path.tokens for path in paths]
