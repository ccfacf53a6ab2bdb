"""Finding speech with Silero VAD's weights, many windows at a time."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor

from harken.audio import WINDOW, Samples

_CONTEXT = 64
_LSTM = [f"lstm_cell.{name}" for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")]


@cache
def _weights() -> dict[str, Tensor]:
    # Found without importing the package, which would change torch's thread count.
    spec = find_spec("silero_vad")
    assert spec and spec.origin
    return load_file(Path(spec.origin).with_name("data") / "silero_vad_16k.safetensors")


class SpeechDetector:
    """Follows one channel of one recording. Only its LSTM has to go window by window."""

    def __init__(self) -> None:
        self._context = torch.zeros(_CONTEXT, dtype=torch.float32)
        self._state = [torch.zeros(1, 1, 128, dtype=torch.float32)] * 2

    @torch.inference_mode()
    def __call__(self, windows: Samples) -> Samples:
        """The probability of speech in each of the next (windows, WINDOW)."""
        weights, samples = _weights(), torch.cat([self._context, torch.from_numpy(windows.ravel())])
        self._context = samples[-_CONTEXT:]
        x = F.pad(samples.unfold(0, _CONTEXT + WINDOW, WINDOW), (0, _CONTEXT), mode="reflect")
        spectrum = torch.fft.rfft(x.unfold(1, 256, 128) * weights["stft_conv.weight"][0, 0])
        x = (spectrum.real.square() + spectrum.imag.square()).sqrt()
        for layer, stride in enumerate((1, 2, 2, 1), 1):
            patches = F.pad(x, (0, 0, 1, 1)).unfold(1, 3, stride).flatten(2)
            x = F.linear(patches, weights[f"conv{layer}.weight"].flatten(1), weights[f"conv{layer}.bias"]).relu_()
        lstm = [weights[name] for name in _LSTM]
        x, *self._state = torch.lstm(x, self._state, lstm, True, 1, 0.0, False, False, False)
        logits = F.linear(x.relu(), weights["final_conv.weight"].flatten(1), weights["final_conv.bias"])
        return np.asarray(logits.sigmoid().flatten())
