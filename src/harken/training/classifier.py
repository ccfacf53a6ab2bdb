"""Telling dialects apart: logistic regression on what a frozen encoder makes of each clip."""

import logging
import random
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from harken.audio import SAMPLE_RATE, WINDOW, Samples
from harken.corpus.utterance import Utterance
from harken.errors import InputError
from harken.models.dialects import describe
from harken.models.model import Model
from harken.recognize.hearing import audible
from harken.recognize.passage import LONGEST
from harken.recognize.recognizer import Recognizer

_MOST, _FEWEST, _BATCH = 2000, 4, 8  # Clips: of one dialect, and in one pass.
_PENALTIES = (10, 1, 0.1, 0.01, 0.001)


class Described(NamedTuple):
    features: Tensor
    labels: Tensor


def described(
    recognizer: Recognizer, model: Model, rows: Mapping[int, Sequence[Utterance]], deadline: float
) -> Described:
    """The dialects take turns, so that each has its share of clips when the time is up."""
    drawn = ([(label, u) for u in random.Random(0).sample(own, min(len(own), _MOST))] for label, own in rows.items())
    order = [pair for turn in zip_longest(*drawn) for pair in turn if pair]

    def batches() -> Iterator[list[tuple[int, Utterance]]]:
        for at in range(0, len(order), _BATCH):
            if at < _FEWEST * len(rows) or time.monotonic() < deadline:
                yield order[at : at + _BATCH]

    def work(batch: list[tuple[int, Utterance]]) -> tuple[Tensor, Tensor]:
        clips = [(label, clip) for label, u in batch if (clip := _start(u)) is not None]
        features = describe(model, [clip for _, clip in clips]) if clips else torch.zeros(0)
        return features, torch.tensor([label for label, _ in clips], dtype=torch.long)

    return Described(*map(torch.cat, zip(*recognizer.map(work, batches()), strict=True)))


def _start(utterance: Utterance) -> Samples | None:
    length = min(utterance.duration or 0, LONGEST / SAMPLE_RATE)
    try:
        samples = replace(utterance, offset=utterance.offset or 0, duration=length).recording().samples()
    except InputError as error:
        logging.getLogger("harken").warning("passed over %s", error)
        return None
    return np.pad(audible(samples), (0, max(0, WINDOW - len(samples))))


def fit(train: Described, dev: Described, count: int) -> tuple[Tensor, Tensor]:
    """The weight and the bias. The penalty with the least loss on dev wins, which also makes the odds honest."""
    deviation, mean = torch.std_mean(train.features, 0, correction=0)
    scale = 1 / (deviation + 1e-3 * deviation.mean() + 1e-12)
    x, balance = (train.features - mean) * scale, 1 / train.labels.bincount(minlength=count).clamp(min=1)
    weight, bias = torch.zeros(count, x.shape[1], requires_grad=True), torch.zeros(count, requires_grad=True)

    def solve(penalty: float) -> tuple[Tensor, Tensor]:
        optimizer = torch.optim.LBFGS([weight, bias], max_iter=60, history_size=10, line_search_fn="strong_wolfe")

        def loss() -> Tensor:
            optimizer.zero_grad()
            total = F.cross_entropy(F.linear(x, weight, bias), train.labels, balance) + penalty * weight.square().sum()
            total.backward()
            return total.detach()

        optimizer.step(loss)
        plain = weight.detach() * scale
        return plain, bias.detach() - plain @ mean

    return min(
        map(solve, _PENALTIES), key=lambda fitted: float(F.cross_entropy(F.linear(dev.features, *fitted), dev.labels))
    )
