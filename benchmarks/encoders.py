"""FastConformer's encoder against Conformer's at equal size, with random weights."""

import timeit

import torch

from harken.models import int8, native
from harken.models.packing import Packing

torch.set_num_threads(1)
features, packing = torch.randn(4 * 2000, 80), Packing((2000,) * 4)  # Clips of 20 s.
for precision in ("fp32", "int8"):
    seconds = {}
    for kind, taps, channels in (("conformer", 31, 512), ("fastconformer", 9, 256)):
        encoder = native.EncoderConfig(kind, layers=17, taps=taps, channels=channels)
        model = native.build(native.ModelConfig(encoder, native.HeadConfig(), 2)).eval().requires_grad_(False)
        if precision == "int8":
            int8.fuse(model, int8.convert(model, iter(model.state_dict().items())))
        seconds[kind] = min(timeit.repeat(lambda model=model: model.encoder(features, packing), number=1, repeat=3))
    figures = ", ".join(f"{kind} {80 / time:.0f}x real time" for kind, time in seconds.items())
    print(f"{precision}: {figures}; {seconds['conformer'] / seconds['fastconformer']:.2f} times as fast")
