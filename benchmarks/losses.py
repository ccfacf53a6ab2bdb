"""Joiner and transducer loss, forward and backward, against torchaudio's, each in a process of its own."""

import argparse
import json
import resource
import sys
import time
from pathlib import Path

import torch

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--peer", default=sys.executable, help="a Python that has torchaudio")
parser.add_argument("--only", choices=["torchaudio", "full", "pruned"])
arguments = parser.parse_args()
B, T, U, V, J = 8, 375, 80, 500, 512


def loss_of(kind):
    torch.manual_seed(0)
    encoded, predicted = (torch.randn(B, n, J, requires_grad=True) for n in (T, U + 1))
    joiner = torch.nn.Sequential(torch.nn.Tanh(), torch.nn.Linear(J, V))
    labelled = [x.int() for x in (torch.randint(1, V, (B, U)), torch.full((B,), T), torch.full((B,), U))]
    if kind == "torchaudio":
        from torchaudio.functional import rnnt_loss

        return encoded, lambda: rnnt_loss(
            joiner(encoded[:, :, None] + predicted[:, None]), *labelled, 0, reduction="sum"
        )
    from harken.losses import joiner_loss, pruned_loss
    from harken.models.layers import Dense

    am, lm = Dense(J, V), Dense(J, V)  # The simple loss's heads, as in training.
    joiner_loss(encoded[:1], predicted[:1], joiner, labelled[0][:1], *torch.tensor([[1], [0]]))  # Loads numba.
    if kind == "full":
        return encoded, lambda: joiner_loss(encoded, predicted, joiner, *labelled).sum()
    return encoded, lambda: sum(pruned_loss(am(encoded), lm(predicted), encoded, predicted, joiner, *labelled)).sum()


if arguments.only:
    (encoded, compute), times = loss_of(arguments.only), []
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    for _ in range(9 if arguments.only == "pruned" else 3):
        encoded.grad, start = None, time.perf_counter()
        (loss := compute()).backward()
        times.append(time.perf_counter() - start)
    megabytes = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 976.6
    print(json.dumps([sorted(times)[len(times) // 2], megabytes, loss.item(), encoded.grad.norm().item()]))
else:
    from common import run

    pythons = {"torchaudio": arguments.peer, "full": sys.executable, "pruned": sys.executable}
    results = {kind: json.loads(run(python, Path(__file__), "--only", kind).output) for kind, python in pythons.items()}
    for kind, (seconds, megabytes, loss, gradient) in results.items():
        ratio = results["torchaudio"][0] / seconds
        print(f"{kind:11}{seconds:7.3f} s ({ratio:.1f}x), {megabytes:.0f} MB, loss {loss:.2f}, gradient {gradient:.3f}")
