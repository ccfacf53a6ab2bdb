"""An endless stream of batches. The seed and a batch's number decide all of it, so a run can go on from anywhere."""

import itertools
import logging
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from harken.audio import SAMPLE_RATE, WINDOW, Samples
from harken.corpus.utterance import SLACK
from harken.errors import InputError
from harken.models.features import Filterbank
from harken.models.model import Model
from harken.models.packing import Packing
from harken.training.augment import at_speed, distortions, in_another_voice, spec_augment, with_noise
from harken.training.examples import Example, Examples
from harken.training.recipe import Data

_POOL = 100  # Batches whose clips are sorted by length together.
_CACHE_BYTES = 500e6
_WINDOW_SAMPLES = 30 * SAMPLE_RATE


class Plan(NamedTuple):
    """A batch for all processes together."""

    number: int
    corpus: int
    rows: np.ndarray
    """Of the corpus's index."""
    epoch: float
    """How often the first corpus has been gone through before it."""


class Batch(NamedTuple):
    """One process's share."""

    features: Tensor
    packing: Packing
    targets: Tensor
    lengths: Tensor
    weight: float
    """What its summed loss is multiplied by: the same in every process, but 0 for a stand-in."""
    number: int
    corpus: int
    epoch: float
    seconds: float

    def to(self, device: torch.device) -> Batch:
        """The lengths stay with the host, which reads them."""
        return self._replace(features=self.features.to(device), targets=self.targets.to(device))


class _Clip(NamedTuple):
    values: Tensor
    tokens: list[int]
    random: np.random.Generator


def plans(corpora: Sequence[Examples], settings: Data, processes: int, seed: int) -> Iterator[Plan]:
    """Each batch is from one corpus, drawn by its weight or else by its length."""
    weights = np.array(settings.weights or [corpus.index[:, 1].sum() for corpus in corpora], float)
    limit, random, epoch = 1000 * settings.batch_seconds * processes, np.random.default_rng(seed), 0.0
    clips = settings.batch_clips * processes
    streams = [_repeated(corpus.index, limit, clips, [seed, number]) for number, corpus in enumerate(corpora)]
    for number in itertools.count():
        corpus = int(random.choice(len(corpora), p=weights / weights.sum()))
        rows, done = next(streams[corpus])
        yield Plan(number, corpus, rows, epoch)
        epoch = epoch if corpus else done


def _repeated(index: np.ndarray, limit: float, clips: int, seed: list[int]) -> Iterator[tuple[np.ndarray, float]]:
    """Batches of like lengths, each with the epochs done after it: so many `clips`, or `limit` milliseconds' worth."""
    limit = clips * float(index[:, 1].mean()) or limit
    for epoch in itertools.count():
        random, done = np.random.default_rng([*seed, epoch]), 0
        order = random.permutation(len(index))
        for pool in np.array_split(order, min(len(order), max(1, int(index[:, 1].sum() / (_POOL * limit))))):
            rows = index[pool]
            # A little noise, or clips would keep the same company in every epoch.
            rows, batches = rows[np.argsort(-rows[:, 1] * random.uniform(0.93, 1.07, len(rows)))], []
            while len(rows):
                count = clips or max(1, int(limit // rows[0, 1]))
                batches.append(rows[:count])
                rows = rows[count:]
            for chosen in random.permutation(len(batches)):
                done += len(batches[chosen])
                yield batches[chosen], epoch + done / len(index)


class Batches(torch.utils.data.Dataset[Batch]):
    """Reads and augments one process's share of a plan. `join` gives the tokens of two clips as one, if it can."""

    def __init__(
        self,
        corpora: Sequence[Examples],
        noise: Examples | None,
        model: Model,
        tokens: Callable[[Example], list[int]],
        settings: Data,
        seed: int,
        share: slice,
        join: Callable[[list[int], list[int]], list[int] | None] | None = None,
    ) -> None:
        self._max_samples = _WINDOW_SAMPLES if join else math.inf  # Only Whisper joins clips, and has a window.
        self._corpora, self._noise, self._front_end, self._tokens = corpora, noise, model.front_end, tokens
        self._stride, self._join = model.stride, join if settings.join_probability else None
        self._settings, self._seed, self._share = settings, seed, share
        self._cache: dict[tuple[int, int, float], tuple[Tensor, list[int]]] = {}
        self._cached_bytes = 0

    def __getitem__(self, plan: Plan) -> Batch:
        randoms = {
            at: np.random.default_rng([self._seed, plan.number, at]) for at in plan.rows[self._share, 0].tolist()
        }
        read = [_Clip(*found, random) for at, random in randoms.items() if (found := self._read(plan, at, random))]
        clips = list(map(self._varied, self._joined(read)))
        seconds = float(plan.rows[:, 1].sum()) / 1000
        weight = (self._share.step or 1) / seconds if clips else 0.0
        # Every process must take part in every step.
        features, tokens = zip(*clips or [(self._front_end(torch.zeros(SAMPLE_RATE)), [])], strict=True)
        labels = Packing(tuple(map(len, tokens)))
        targets = labels.pad(torch.tensor([token for clip in tokens for token in clip], dtype=torch.long))
        inputs = torch.cat(features), Packing(tuple(map(len, features))), targets, torch.tensor(labels.lengths)
        return Batch(*inputs, weight, plan.number, plan.corpus, plan.epoch, seconds)

    def _read(self, plan: Plan, place: int, random: np.random.Generator) -> tuple[Tensor, list[int]] | None:
        """Features or, for a clip that may yet be joined to another, samples."""
        settings = self._settings
        speed = float(random.choice(settings.speeds or [1]))
        noisy, key = self._noise and random.random() < settings.noise_probability, (plan.corpus, place, speed)
        changes = distortions(settings, random)
        if noisy or changes or not (found := self._cache.get(key)):
            example = self._corpora[plan.corpus].at(place)
            try:
                original_samples = _samples(example)
                samples = at_speed(original_samples, speed)
                for change in changes:
                    samples = change(samples)
                if len(samples) > self._max_samples:  # Slowed down, its end would not fit into the window.
                    samples = original_samples
                if noisy:
                    low, high = settings.noise_snr
                    samples = with_noise(samples, self._some_noise(len(samples), random), random.uniform(low, high))
            except InputError as error:
                logging.getLogger("harken").warning("passed over %s", error)
                return None
            clip = torch.from_numpy(samples)
            found = clip if self._join else self._front_end(clip), self._tokens(example)
            if not (noisy or changes) and self._cached_bytes < _CACHE_BYTES:
                self._cache[key], self._cached_bytes = found, self._cached_bytes + found[0].nbytes
        return found

    def _joined(self, clips: list[_Clip]) -> list[_Clip]:
        """Whisper's window costs the same however little is in it, and short clips alone teach it to stop early."""
        if not self._join:
            return clips
        windows = clips[:1]
        for clip in clips[1:]:
            last, is_wanted = windows[-1], clip.random.random() < self._settings.join_probability
            fits = len(last.values) + len(clip.values) <= _WINDOW_SAMPLES
            if is_wanted and fits and (tokens := self._join(last.tokens, clip.tokens)):
                windows[-1] = _Clip(torch.cat([last.values, clip.values]), tokens, clip.random)
            else:
                windows.append(clip)
        return [window._replace(values=self._front_end(window.values)) for window in windows]

    def _varied(self, clip: _Clip) -> tuple[Tensor, list[int]]:
        (features, tokens, random), settings = clip, self._settings
        if features.ndim == 1:  # A waveform is masked inside its model.
            return features, tokens
        fewest = 2 * (len(tokens) + 1) * self._stride // Filterbank.HOP  # Room for each label and a blank.
        return spec_augment(in_another_voice(features, settings, fewest, random), settings, random), tokens

    def _some_noise(self, samples: int, random: np.random.Generator) -> Samples:
        assert self._noise
        noise = self._noise.at(int(random.choice(self._noise.index[:, 0])))
        seconds = min(noise.seconds, samples / SAMPLE_RATE)
        offset = (noise.offset or 0) + random.uniform(0, noise.seconds - seconds)
        return _samples(noise._replace(offset=offset, seconds=seconds))


def _samples(example: Example) -> Samples:
    """Return at least as many samples as the index counts on. Raise InputError if the audio is truncated."""
    samples = example.recording().samples()
    if len(samples) < (example.seconds - SLACK) * SAMPLE_RATE:
        raise InputError(f"{example.audio}: has {len(samples) / SAMPLE_RATE:.2f} s of audio, not {example.seconds:.2f}")
    return np.pad(samples, (0, max(0, max(WINDOW, int(example.seconds * SAMPLE_RATE)) - len(samples))))
