"""Changes to a clip that leave its words as they are."""

from collections.abc import Callable

import numpy as np
import soxr
import torch
import torch.nn.functional as F
from torch import Tensor

from harken.audio import SAMPLE_RATE, Samples
from harken.training.recipe import Data


def at_speed(samples: Samples, speed: float) -> Samples:
    """As a tape would play it: the pitch changes too."""
    changed: Samples = samples if speed == 1 else soxr.resample(samples, SAMPLE_RATE * speed, SAMPLE_RATE)
    return changed


def at_tempo(samples: Samples, tempo: float) -> Samples:
    """At the same pitch, by WSOLA: each window is taken from where it best goes on from the last."""
    hop, slack, length = 256, 160, round(len(samples) / tempo)
    source, out = np.pad(samples, (hop + slack, 8 * hop + int(2 * hop * tempo))), np.zeros(length + 4 * hop, np.float32)
    window, last = np.hanning(2 * hop + 1)[:-1], slack - hop
    for at in range(0, length + hop, hop):
        first, natural = round(at * tempo), source[last + hop : last + 3 * hop]
        last = first + int(np.correlate(source[first : first + 2 * (hop + slack)], natural).argmax()) if at else slack
        out[at : at + 2 * hop] += source[last : last + 2 * hop] * window
    return out[hop : hop + length]


def at_pitch(samples: Samples, semitones: float) -> Samples:
    return at_speed(at_tempo(samples, 2 ** (-semitones / 12)), 2 ** (semitones / 12))


def aliased(samples: Samples, rate: int) -> Samples:
    """Sampled at a lower rate without a filter, so that high sounds fold down."""
    times = np.arange(len(samples))
    kept = np.arange(0, len(samples), SAMPLE_RATE / rate)
    return np.asarray(np.interp(times, kept, np.interp(kept, times, samples)), np.float32)


def distortions(settings: Data, random: np.random.Generator) -> list[Callable[[Samples], Samples]]:
    """Those that one clip draws."""

    def draw(ends: tuple[float, ...]) -> float:
        return random.uniform(min(ends), max(ends))

    choices: list[tuple[float, Callable[[Samples], Samples]]] = [
        (settings.tempo_probability, lambda samples: at_tempo(samples, draw(settings.tempos))),
        (settings.pitch_probability, lambda samples: at_pitch(samples, draw(settings.semitones))),
        (settings.alias_probability, lambda samples: aliased(samples, settings.alias_rate)),
    ]
    return [change for chance, change in choices if chance and random.random() < chance]


def with_noise(samples: Samples, noise: Samples, snr: float) -> Samples:
    """The noise is repeated as needed, `snr` decibels below the clip."""
    noise = np.resize(noise, len(samples))
    gain = np.sqrt(np.square(samples).mean() / (np.square(noise).mean() + 1e-20)) * 10 ** (-snr / 20)
    return np.asarray(samples + gain * noise, np.float32)


def in_another_voice(features: Tensor, settings: Data, fewest: int, random: np.random.Generator) -> Tensor:
    """(frames, bands) as from another vocal tract, tempo and microphone. It is not shortened to under `fewest`."""
    frames, bands = features.shape
    steps = np.arange(bands)
    if settings.band_warp:
        first, second = random.uniform(-1, 1, 2) * settings.band_warp * (bands - 1)
        sources = (
            steps + first * np.sin(np.pi * steps / (bands - 1)) + second / 2 * np.sin(2 * np.pi * steps / (bands - 1))
        )
        features = features @ torch.from_numpy((1 - abs(sources - steps[:, None])).clip(0)).float()
    if settings.stretch:
        size = max(int(frames * (1 + settings.stretch * random.uniform(-1, 1))), min(frames, fewest))
        features = F.interpolate(features.T[None], size, mode="linear")[0].T
    if settings.colour:
        gains = np.interp(steps, np.linspace(0, bands - 1, 5), random.normal(0, settings.colour, 5))
        features = features + torch.from_numpy(gains).float()
    return features


def spec_augment(features: Tensor, settings: Data, random: np.random.Generator) -> Tensor:
    """SpecAugment (Park et al., 2019) on (frames, bands). Masks cover at most `time_mask_share` of the frames."""
    (frames, bands), reach = features.shape, settings.time_warp
    if reach and frames > 2 * reach + 2:
        centre = int(random.integers(reach + 1, frames - reach))
        moved = centre + int(random.integers(-reach, reach))
        parts = (features[:centre], moved), (features[centre:], frames - moved)
        features = torch.cat([F.interpolate(part.T[None], size, mode="linear")[0].T for part, size in parts])
    features, mean = features.clone(), features.mean()
    allowed = int(settings.time_mask_share * frames)
    count = min(settings.time_masks, int(np.ceil(allowed / max(1, settings.time_mask_width))))
    masks = [(1, bands, settings.band_mask_width)] * settings.band_masks
    for axis, size, widest in masks + [(0, frames, min(settings.time_mask_width, allowed // max(1, count)))] * count:
        width = int(random.integers(min(widest, size) + 1))
        features.narrow(axis, int(random.integers(size - width + 1)), width).fill_(mean)
    return features
