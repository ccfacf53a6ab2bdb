"""Teaching a head a new script before the encoder moves.

Otherwise the network first unlearns where the letters are, and writes blanks for hundreds of steps.
A fresh head alone, on frames that are encoded once, gets past that in a minute.
"""

import logging
import time
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from copy import deepcopy
from itertools import cycle, islice
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from harken.models.heads import FrameHead
from harken.text.display import format_count
from harken.training.batches import Batch
from harken.training.learner import Learner

_AUDIO_SECONDS, _RATE = 1200, 3e-3
_DISABLED_TOKEN_BIAS = -30.0
_MIN_MIXED_FRACTION = 0.05  # Of the labels' letter tokens. Below that, the old script is only stray loanwords.
_MAX_NAMED_TOKENS = 40


class HeadPlan(NamedTuple):
    """Which tokens the head can still output after its warm-up."""

    enabled_tokens: set[int]
    keeps_weights: bool
    """Whether it starts from the pretrained weights, and not from scratch."""
    notes: list[str]
    """For the log and the model card."""


def plan_head_start(
    head: Any, token_counts: Counter[int], new_tokens: Collection[int], spellings: Mapping[int, bytes]
) -> HeadPlan | None:
    """Return the plan for labels with `token_counts`, or None if the head must not be warmed up.

    A script that occurs in the labels stays enabled, including its letters that do not occur.
    """
    pieces = {token: spelling.decode(errors="ignore").strip() for token, spelling in spellings.items()}
    scripts_by_token = {token: _get_scripts(piece) for token, piece in pieces.items()}
    letter_counts = {token: count for token, count in token_counts.items() if scripts_by_token.get(token)}
    used_scripts = set[str]().union(*(scripts_by_token[token] for token in letter_counts))
    old_token_count = sum(count for token, count in letter_counts.items() if token not in new_tokens)
    is_mixed = old_token_count >= _MIN_MIXED_FRACTION * sum(letter_counts.values())
    is_frame_head = isinstance(head, FrameHead)
    if is_mixed and not is_frame_head:  # A transducer's warm-up would reset the layers that the old tokens rely on.
        return None
    enabled_tokens = {*token_counts, *(token for token, spelling in spellings.items() if spelling.isspace())}
    for token, scripts in scripts_by_token.items():
        # A transducer's cost grows with its vocabulary, and single letters suffice to spell any word.
        is_affordable = is_frame_head or len(pieces[token]) == 1
        is_in_used_script = bool(scripts) and scripts <= used_scripts
        if (is_in_used_script and is_affordable) or (is_mixed and not scripts):
            enabled_tokens.add(token)
    enabled_tokens = {token for token in enabled_tokens if token < head.vocabulary}
    disabled_pieces = [piece for token, piece in pieces.items() if piece and token not in enabled_tokens]
    notes = [_describe_disabled_tokens(disabled_pieces)] if disabled_pieces else []
    return HeadPlan(enabled_tokens, is_mixed, notes)


def _get_scripts(piece: str) -> set[str]:
    """Return the first word of the Unicode name of each letter in `piece`, such as LATIN."""
    return {unicodedata.name(letter, "").partition(" ")[0] for letter in piece if letter.isalpha()}


def _describe_disabled_tokens(pieces: list[str]) -> str:
    examples = sorted(set(pieces), key=lambda piece: (len(piece), not piece.isalpha(), piece))
    listed = " ".join(examples[:_MAX_NAMED_TOKENS]) + (" ..." if len(examples) > _MAX_NAMED_TOKENS else "")
    return (
        "the training texts are in a new script, so the model can no longer write "
        f"{format_count(len(pieces), 'token')} of the starting model. Disabled: `` {listed} ``. "
        "To keep them, add texts in their script, or pass --set head_steps=0"
    )


def start_head(learner: Learner, plan: HeadPlan, batches: Iterable[Batch], steps: int, seconds: float) -> list[str]:
    """Train the head alone on the enabled tokens of `plan`, for at most `steps` and `seconds`. Return its notes."""
    for note in plan.notes:
        logging.getLogger("harken").warning("%s", note)
    started, device, head = time.monotonic(), next(learner.parameters()).device, learner.model.head
    known: list[Any] = []
    tokens = torch.tensor(sorted({*plan.enabled_tokens, head.blank}), device=device)
    with torch.no_grad():
        for batch in (batch.to(device) for batch in batches):
            known.append((batch, *learner.model.encoder(batch.features, batch.packing)))
            if time.monotonic() - started > seconds / 2 or sum(each[0].seconds for each in known) > _AUDIO_SECONDS:
                break
    (mean, scale), rows = _levels(head, torch.cat([each[1] for each in known]).float()), _rows(head, tokens)
    loss: Any = deepcopy(learner.losses[0])
    _select_rows(loss.head, rows, tokens)
    if plan.keeps_weights:
        first = loss.head.output
        first.weight.data /= scale
    else:
        first = _reset_head(loss.head)
    optimizer = torch.optim.Adam(free := [p for p in loss.head.parameters() if p.requires_grad], _RATE, fused=True)
    for step, (batch, encoded, packing) in enumerate(islice(cycle(known), steps)):
        if (done := max(step / steps, (time.monotonic() - started) / seconds)) > 1:
            break
        optimizer.param_groups[0]["lr"] = _RATE * min(1, 3 * (1 - done))
        torch.clear_autocast_cache()
        renumbered = batch._replace(targets=torch.searchsorted(tokens, batch.targets))
        (loss((encoded - mean) * scale, packing, renumbered, torch.inf) * batch.weight).backward()
        if torch.nn.utils.clip_grad_norm_(free, 1).isfinite():
            optimizer.step()
        optimizer.zero_grad()
    first.weight.data *= scale
    first.bias.data -= (first.weight.data * mean).sum(1)
    for name, parameter in head.named_parameters():
        if name in rows and "embedding" not in name:
            parameter.data.fill_(_DISABLED_TOKEN_BIAS if name.endswith("bias") else 0)
        parameter.data[rows.get(name, ...)] = loss.head.get_parameter(name).data
    return plan.notes


def _levels(head: Any, frames: Tensor) -> tuple[Tensor, Tensor]:
    """What to take off the frames and multiply them by. Adam's steps suit a size near 1, and Parakeet's is 0.01.

    A frame head gets no more than that: one that leaned on faint channels would be thrown by the encoder's first moves.
    """
    deviation, mean = torch.std_mean(frames, 0, correction=0)
    if isinstance(head, FrameHead):
        return torch.zeros_like(mean), 0.25 / (frames.square().mean().sqrt() + 1e-9)
    return mean, 1 / (deviation + 0.01 * deviation.mean() + 1e-9)


def _rows(head: Any, tokens: Tensor) -> dict[str, Tensor]:
    """Of each of the head's tables that has one for each token."""
    if isinstance(head, FrameHead):
        return {"output.weight": tokens, "output.bias": tokens}
    outputs = torch.cat([tokens, head.vocabulary + torch.arange(len(head.durations), device=tokens.device)])
    return {"joiner.weight": outputs, "joiner.bias": outputs, "predictor.embedding": tokens}


def _select_rows(head: Any, rows: dict[str, Tensor], tokens: Tensor) -> None:
    """Shrink the tables of `head` to the `rows` of `tokens`."""
    head.blank, head.vocabulary = int(torch.searchsorted(tokens, head.blank)), len(tokens)
    for name, kept in rows.items():
        owner, _, part = name.rpartition(".")
        setattr(head.get_submodule(owner), part, nn.Parameter(head.get_parameter(name).data[kept]))


def _reset_head(head: Any) -> Any:
    """Reinitialize `head`, and return its layer that reads the encoder."""
    layers: list[nn.Linear] = [head.output] if isinstance(head, FrameHead) else [head.project, head.joiner]
    for layer in layers:
        layer.reset_parameters()
    if not isinstance(head, FrameHead):  # The predictor starts silent, and may not learn so few sentences by heart.
        for parameter in head.predictor.output.parameters():
            parameter.data.zero_()
        nn.ModuleList([head.predictor.inputs, head.predictor.recurrents]).requires_grad_(False)
    return layers[0]
