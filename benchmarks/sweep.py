"""Every feature at a usual size and at ten times that, beside what limits it. One run each: it finds large gaps."""

import argparse
import random
import re
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from unittest.mock import MagicMock, patch

import httpx
import torch
from common import HARKEN, first, join, run, text, utterances
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

import harken
from harken.kernels.floats import linear
from harken.training.loop import Trainer

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("corpus", help="consecutive English utterances, with text and durations")
parser.add_argument("parts", nargs="*", default=["interfaces", "searches", "texts", "steps", "starts"])
arguments = parser.parse_args()
ROWS, SECONDS = utterances(arguments.corpus), (30, 300)
LATTICES = ["1best", "nbest", "nbest-rescoring", "whole-lattice-rescoring"]
SEARCHES = {"parakeet": ["beam", "modified-beam"], "wav2vec2": ["beam", *LATTICES]}
SEARCHES |= {"parakeet-ctc": ["beam", "1best"], "whisper-base": ["beam"]}
RECIPES = (
    "pruned-transducer stateless-transducer lstm-transducer conformer-ctc tdnn-lstm fastconformer-ctc fastconformer-tdt"
)


def timed(work, *inputs, **options):
    start = time.perf_counter()
    work(*inputs, **options)
    return time.perf_counter() - start


def show(title, figures, unit="s"):
    print(f"{title:52}", *(f"{figure:8.2f} {unit}" for figure in figures), flush=True)


def recordings(folder):
    for seconds in SECONDS:
        join(rows := list(first(ROWS, seconds)), path := folder / f"{seconds}.flac")
        path.with_suffix(".txt").write_text("\n".join(map(text, rows)))
        yield path


def sentences(path, words):
    """Made up: mostly each word follows the last as it does in the corpus, and a tenth of them are new."""
    draw, spoken, following = random.Random(0), " ".join(map(text, ROWS)).lower().split(), defaultdict(list)
    for word, after in pairwise([*spoken, spoken[0]]):
        following[word].append(after)
    with path.open("w") as file:
        for count in range(1, words + 1):
            word = draw.choice(following[word])
            ending = "".join(draw.choices("aeinrst", k=2)) * (draw.random() < 0.1)
            file.write(word + ending + (" " if count % 20 else "\n"))
    return path


def interfaces(folder):
    """Python with the model loaded is the limit for the others."""
    paths = list(recordings(folder))
    for name in SEARCHES:
        (model := harken.load(name)).transcribe(paths[0])
        show(f"{name}: Python", [timed(model.transcribe, path) for path in paths])
        show("  command line", [run(*HARKEN, "transcribe", path, "-m", name).seconds for path in paths])
        with subprocess.Popen([*HARKEN, "serve", "--port=0", "-m", name], stderr=subprocess.PIPE, text=True) as server:
            try:
                address = re.search(r"http\S+", server.stderr.readline())[0].rstrip("/") + "/v1/audio/transcriptions"

                def post(path, address=address):
                    httpx.post(address, files={"file": path.read_bytes()}, timeout=600).raise_for_status()

                show("  server", [timed(post, path) for path in (paths[0], *paths)][1:])
            finally:
                server.terminate()
        show("  align", [run(*HARKEN, "align", path, path.with_suffix(".txt"), "-m", name).seconds for path in paths])


def searches(folder):
    """Through Python. Greedy search is the limit."""
    paths, lm = list(recordings(folder)), folder / "lm.arpa"
    harken.estimate_lm(sentences(folder / "text.txt", 200_000), lm)
    for name, own in SEARCHES.items():
        model, settings = harken.load(name), {"greedy": {}, "hotwords": dict(hotwords=text(ROWS[-1]).lower().split())}
        for search in own:
            second = dict(rescore_lm=lm) if "rescoring" in search else {}
            settings[f"{search} with a trigram"] = dict(search=search, lm=lm, **second)
        for title, options in settings.items():
            show(f"{name}: {title}", [timed(model.transcribe, path, **options) for path in (paths[0], *paths)][1:])


def texts(folder):
    """A trigram of half a million words and of five million; corpora of 300 and 3,000 clips."""
    times = defaultdict(list)
    for words in (500_000, 5_000_000):
        lm, load = folder / f"{words}.arpa", "from harken.search.sources import *; ngram(stamp('{}'))"
        times["lm"].append(run(*HARKEN, "lm", sentences(folder / "text.txt", words), "-o", lm).seconds)
        for title in ("loading it first, with PyTorch's import", "loading it again"):
            times[title].append(run(sys.executable, "-c", load.format(lm)).seconds)
        with suppress(subprocess.CalledProcessError):
            times["kenlm loading it"].append(run(sys.executable, "-c", f"import kenlm; kenlm.Model('{lm}')").seconds)
    for count in (300, 3000):
        rows = (ROWS[number % len(ROWS)] for number in range(count))
        lines = (f"{n},{Path(row.audio).resolve()},{text(row)} {n},{n % 40}\n" for n, row in enumerate(rows))
        (sheet := folder / f"{count}.csv").write_text("id,audio,text,speaker\n" + "".join(lines))
        for title, *rest in (
            ["check"],
            ["check --quick"],
            ["convert", "-o", f"{sheet}.jsonl"],
            ["split", "-o", f"{sheet}s"],
        ):
            times[f"data {title}"].append(
                timed(subprocess.run, [*HARKEN, "data", *title.split(), sheet, *rest], capture_output=True)
            )
    for title, figures in times.items():
        show(title, figures)


def steps(folder):
    """A step on 30 s of audio at the sizes tiny and base, and how long its products alone would take."""
    x, step, times = torch.randn(2048, 2048), Trainer.step, []
    peak = 2 * 2048**3 / min(timed(linear, x, x) for _ in range(9))

    def measured(trainer, group):
        if trainer.state.step < 4:
            return times.append(timed(step, trainer, group))
        with (
            patch("harken.kernels.floats._USABLE", False),
            patch("torch.utils.flop_counter.ModuleTracker", lambda: MagicMock(parents={"Global"})),  # It hooks leaves.
            torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),
            sdpa_kernel(SDPBackend.MATH),
            FlopCounterMode(display=False) as counter,
        ):
            step(trainer, group)
        times[-4:] = [min(times[-3:]), counter.get_total_flops() / peak]
        raise StopIteration

    (corpus := folder / "a.csv").write_text(
        "audio,text\n"
        + "".join(f"{Path(row.audio).resolve()},{text(row)}\n" for row in ROWS[:150] if row.duration < 15)
    )
    for recipe in RECIPES.split():
        for size in ("tiny", "base"):
            with patch.object(Trainer, "step", measured), suppress(StopIteration):
                harken.train(recipe, corpus, corpus, folder / recipe / size, size=size, set=["batch_seconds=30"])
        show(f"{recipe}: tiny, its limit; base, its limit", times[-4:])


def starts(folder):
    (line := folder / "line.txt").write_text("a few words\n")
    for command in (["--help"], ["transcribe", "--help"], ["train", "--help"], ["models"], ["score", line, line]):
        show(
            " ".join(word for word in command if word != line), [min(run(*HARKEN, *command).seconds for _ in range(3))]
        )
    show("Python importing PyTorch", [min(run(sys.executable, "-c", "import torch").seconds for _ in range(3))])


for part in arguments.parts:
    print(f"{part}. {globals()[part].__doc__ or ''}")
    with tempfile.TemporaryDirectory() as scratch:
        globals()[part](Path(scratch))
