"""Front ends: from samples to the frames that an encoder reads."""

from functools import lru_cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from harken.audio import SAMPLE_RATE


def require_sample_rate(rate: int | None) -> None:
    if rate not in (None, SAMPLE_RATE):
        raise ValueError(f"it takes {rate} Hz audio; only 16 kHz is supported")


def mel_filters(bands: int, fft_size: int) -> Tensor:
    """(fft_size // 2 + 1, bands) triangles of equal area on Slaney's scale: linear to 1 kHz, then logarithmic."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(SAMPLE_RATE / 2000) / step, bands + 2)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp((mels - 15) * step))
    triangles = _triangles(np.fft.rfftfreq(fft_size, 1 / SAMPLE_RATE), edges)
    return torch.from_numpy(triangles * 2 / (edges[2:] - edges[:-2])).float()


def _triangles(points: np.ndarray, edges: np.ndarray) -> np.ndarray:
    points, low, peak, high = points[:, None], edges[:-2], edges[1:-1], edges[2:]
    triangles: np.ndarray = np.minimum((points - low) / (peak - low), (high - points) / (high - peak)).clip(0)
    return triangles


def _power(spectrum: Tensor, filters: Tensor) -> Tensor:
    return (spectrum.real.square() + spectrum.imag.square()) @ _beside(spectrum, filters)


def _beside(samples: Tensor, table: Tensor) -> Tensor:
    return table if samples.is_cpu else _moved(table, samples.device)


@lru_cache(16)
def _moved(table: Tensor, device: torch.device) -> Tensor:
    return table.to(device)


class LogMel:
    """NeMo's log-mel features, normalised over each clip. Always float32."""

    def __init__(self, bands: int, fft_size: int, window: int, hop: int, preemphasis: float) -> None:
        self.fft_size, self.hop, self.preemphasis = fft_size, hop, preemphasis
        self.window = torch.hann_window(window, periodic=False, device="cpu")
        self.filters = mel_filters(bands, fft_size)

    def __call__(self, samples: Tensor) -> Tensor:
        """(samples,) to (samples // hop, bands)."""
        samples = torch.cat([samples[:1], samples[1:] - self.preemphasis * samples[:-1]])
        window = _beside(samples, self.window)
        spectrum = torch.stft(
            samples, self.fft_size, self.hop, len(window), window, pad_mode="constant", return_complex=True
        ).T[: len(samples) // self.hop]
        features = (_power(spectrum, self.filters) + 2**-24).log()
        features -= features.mean(0)
        return features / ((features.square().sum(0) / max(1, len(features) - 1)).sqrt() + 1e-5)


class Filterbank:
    """Kaldi's log-mel filterbanks, as Lhotse sets them up. If `centred`, a clip's level and colour are taken out."""

    WINDOW, HOP, FFT_SIZE = 400, 160, 512
    _FEWEST = 7  # Frames that unpadded convolutions need.

    def __init__(self, bands: int, centred: bool) -> None:
        self.centred, self.window = centred, torch.hann_window(self.WINDOW, periodic=False, device="cpu") ** 0.85
        edges = np.linspace(np.log1p(20 / 700), np.log1p((SAMPLE_RATE / 2 - 400) / 700), bands + 2)
        mels = np.log1p(np.fft.rfftfreq(self.FFT_SIZE, 1 / SAMPLE_RATE) / 700)
        self.filters = torch.from_numpy(_triangles(mels, edges)).float()

    def __call__(self, samples: Tensor) -> Tensor:
        """(samples,) to (samples / HOP, bands)."""
        samples = F.pad(samples, (0, torch.sym_max(0, self._FEWEST * self.HOP - samples.shape[0])))  # type: ignore[arg-type]
        count, before = (samples.shape[0] + self.HOP // 2) // self.HOP, (self.WINDOW - self.HOP) // 2
        mirrored = torch.cat([samples[:before].flip(0), samples, samples[-self.WINDOW :].flip(0)])
        frames = mirrored.unfold(0, self.WINDOW, self.HOP)[:count]
        frames = frames - frames.mean(1, keepdim=True)
        frames = frames - 0.97 * torch.cat([frames[:, :1], frames[:, :-1]], 1)
        power = _power(torch.fft.rfft(frames * _beside(samples, self.window), self.FFT_SIZE), self.filters)
        if not self.centred:
            return power.clamp(min=torch.finfo(torch.float32).eps).log()
        features = (power + 1e-7 * power.max() + 1e-20).log()  # The floor keeps digital silence from standing out.
        return (features - features.mean(0)) / 3


class WhisperMel:
    """Whisper's log-mel features, always of a whole window."""

    FFT_SIZE, HOP = 400, 160

    def __init__(self, bands: int, frames: int) -> None:
        self.samples = frames * self.HOP
        self.window, self.filters = torch.hann_window(self.FFT_SIZE, device="cpu"), mel_filters(bands, self.FFT_SIZE)

    def __call__(self, samples: Tensor) -> Tensor:
        """(samples,) to (frames, bands)."""
        assert len(samples) <= self.samples, "the clip is longer than the window"
        samples = F.pad(samples, (0, self.samples - len(samples)))
        spectrum = torch.stft(
            samples, self.FFT_SIZE, self.HOP, window=_beside(samples, self.window), return_complex=True
        )
        features = _power(spectrum.T[:-1], self.filters).clamp(min=1e-10).log10()
        return (features.maximum(features.max() - 8) + 4) / 4


class Waveform:
    """The samples themselves, with a mean of 0 and a variance of 1 if `normalize`."""

    def __init__(self, normalize: bool) -> None:
        self.normalize = normalize

    def __call__(self, samples: Tensor) -> Tensor:
        return (samples - samples.mean()) / (samples.var(correction=0) + 1e-7).sqrt() if self.normalize else samples
