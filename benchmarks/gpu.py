"""Checks a GPU's results against the CPU's; times inference against transformers, and losses against torchaudio.

The models have random weights, so nothing is downloaded. With `--device cpu --small` it checks only that it runs.
"""

import argparse
import json
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
import transformers

import harken
from harken.audio.recording import Recording
from harken.losses import Topology, joiner_loss, pruned_loss
from harken.models.loading import load_model, open_checkpoint
from harken.search import attention, greedy

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("parts", nargs="*", default=["parakeet", "whisper", "wav2vec2", "losses"])
parser.add_argument("--device", default="cuda")
parser.add_argument("--small", action="store_true")
arguments = parser.parse_args()
DEVICE, SMALL, TOKENS, failures = arguments.device, arguments.small, 60, []
BATCH, TURNS = (2, 2) if SMALL else (32, 6)
SPEECH = Recording(Path(__file__).parents[1] / "examples/sample.flac").samples()


def clips(turn, count=BATCH):
    """Of 10 to 16 s. As in use, no two batches have the same shape."""
    return [SPEECH[:length] for length in np.random.default_rng(turn).integers(160_000, 256_000, count)]


def seconds(work, turns=TURNS):
    """The median turn, after a first that is not timed."""
    times = []
    for turn in range(turns):
        start = time.perf_counter()
        work(turn)
        getattr(torch, DEVICE).synchronize()
        times.append(time.perf_counter() - start)
    return float(np.median(times[1:]))


def tuned(work):
    """The peer's best: cuDNN prepares for each new shape, which may cost more than it saves."""
    times = [seconds(work)]
    for switch in (torch.backends.cuda.enable_cudnn_sdp, partial(setattr, torch.backends.cudnn, "enabled")):
        switch(False)
        times.append(seconds(work))
    torch.backends.cuda.enable_cudnn_sdp(True)
    torch.backends.cudnn.enabled = True
    return min(times)


def compare(title, own, other, peer="transformers"):
    print(f"{title}: {1000 * own:.1f} ms; {peer} {1000 * other:.1f} ms ({other / own:.2f}x)", flush=True)


def check(name, found, expected, tolerance):
    error = float((found.detach().float().cpu() - expected.detach()).norm() / expected.detach().norm())
    print(f"{name}: differs from the CPU's by {error:.1e}" + " FAILED" * (not error < tolerance))
    failures.extend([name] * (not error < tolerance))


def make(family, folder):
    """Parakeet TDT 0.6B v3, whisper-large-v3-turbo or wav2vec2-base."""
    torch.manual_seed(0)
    if family == "parakeet":
        encoder = dict(num_mel_bins=128, scale_input=False, num_hidden_layers=1 if SMALL else 24)
        model = transformers.ParakeetForTDT(transformers.ParakeetTDTConfig(encoder_config=encoder))
        model.joint.head.bias.data[model.config.vocab_size + 3] = 100  # Four tokens a second, as in speech.
        model.generation_config.decoder_start_token_id = model.config.blank_token_id
        model.generation_config.suppress_tokens = list(range(model.config.vocab_size, model.joint.head.out_features))
        extractor, pieces = transformers.ParakeetFeatureExtractor, {f"▁w{token}": token for token in range(8192)}
        sizes, files = [128], {"tokenizer": {"model": {"vocab": pieces}, "added_tokens": []}}
    elif family == "whisper":
        sizes = dict(d_model=1280, encoder_layers=32, decoder_layers=4, num_mel_bins=128, encoder_ffn_dim=5120)
        sizes |= dict(decoder_ffn_dim=5120, encoder_attention_heads=20, decoder_attention_heads=20)
        model = transformers.WhisperForConditionalGeneration(transformers.WhisperConfig(**{} if SMALL else sizes))
        names = "endoftext startoftranscript translate transcribe startofprev notimestamps".split()
        extractor, sizes = transformers.WhisperFeatureExtractor, [model.config.num_mel_bins]
        files = {"vocab": {f"<|{name}|>": 50256 + at for at, name in enumerate(names)}}
    else:
        model = transformers.Wav2Vec2ForCTC(transformers.Wav2Vec2Config(num_hidden_layers=1 if SMALL else 12))
        model.lm_head.bias.data[0] = 1.2  # Most frames are blank, as in speech.
        extractor, sizes, files = transformers.Wav2Vec2FeatureExtractor, [], {"vocab": {"<pad>": 0}}
    model.save_pretrained(folder)
    with torch.device("cpu"):
        (extractor := extractor(*sizes)).save_pretrained(folder)
    for name, content in files.items():
        Path(folder, f"{name}.json").write_text(json.dumps(content))
    return model.eval(), extractor


def inference(family, folder):
    with torch.device(DEVICE):
        peer, extractor = make(family, folder)
    checkpoint, peer = open_checkpoint(folder), peer.bfloat16()
    expected = load_model(checkpoint, "fp32", "cpu").encode(clips(0)[:1])[0]
    for precision, tolerance in (("fp32", 5e-3), ("bf16", 1e-1)):
        model = load_model(checkpoint, precision, DEVICE)
        check(f"{family}'s encoder in {precision}", model.encode(clips(0))[0][: len(expected)], expected, tolerance)

    def ours(batch):
        if family != "whisper":
            return greedy(model.head, *model.encode(batch))
        queries = [attention.Query([50257], -1, len(clip) // 320, limit=TOKENS) for clip in batch]
        return attention.search(model.head, model.head.remember(*model.encode(batch)), queries)

    def theirs(batch):
        settings = dict(device=DEVICE) if family == "whisper" else dict(padding=True)
        inputs = extractor(batch, sampling_rate=16000, return_tensors="pt", **settings).to(DEVICE, torch.bfloat16)
        if family == "wav2vec2":
            return peer(**inputs).logits.argmax(2).tolist()
        if family == "parakeet":
            return peer.generate(**inputs, max_new_tokens=999).sequences.tolist()
        limits = dict(min_new_tokens=TOKENS, max_new_tokens=TOKENS)
        return transformers.GenerationMixin.generate(peer, **inputs, **limits).tolist()

    for count in (1, BATCH):
        other = tuned(lambda turn, count=count: theirs(clips(turn, count)))
        compare(f"{family}, batches of {count}", seconds(lambda turn, count=count: ours(clips(turn, count))), other)
    if family == "parakeet":  # With speech detection and word times, which the peer lacks.
        recognizer = harken.load(folder, device=DEVICE)
        own = seconds(lambda turn: list(recognizer.transcribe_many(clips(100 + turn, 8 * BATCH))), 3)
        compare(f"{family}, {8 * BATCH} clips through transcribe_many", own, 8 * other)


def losses():
    torch.manual_seed(0)
    B, T, U, V, J = (2, 40, 9, 50, 32) if SMALL else (30, 375, 80, 500, 512)
    sides, targets = [torch.randn(B, n, J) for n in (T, U + 1)], torch.randint(1, V, (B, U))
    lengths = torch.full((B,), T), torch.full((B,), U)
    heads = torch.nn.ModuleList([torch.nn.Linear(J, V), torch.nn.Linear(J, V)])

    def prepared(kind, device):
        torch.manual_seed(0)
        topology = Topology(durations=(0, 1, 2, 3, 4) if kind == "tdt" else ())
        joiner = torch.nn.Sequential(torch.nn.Tanh(), torch.nn.Linear(J, V + len(topology.durations))).to(device)
        (am, lm), labelled = heads.to(device), [x.int().to(device) for x in (targets, *lengths)]
        encoded, predicted = (side.to(device).clone().requires_grad_() for side in sides)

        def gradient(turn=0):
            if kind == "torchaudio":
                from torchaudio.functional import rnnt_loss

                loss = rnnt_loss(joiner(encoded[:, :, None] + predicted[:, None]), *labelled, 0, reduction="sum")
            elif kind == "pruned":
                loss = sum(pruned_loss(am(encoded), lm(predicted), encoded, predicted, joiner, *labelled))
            else:
                loss = joiner_loss(encoded, predicted, joiner, *labelled, topology)
            return torch.autograd.grad(loss.sum(), [encoded, predicted, *joiner.parameters()])[0]

        return gradient

    try:
        other = seconds(prepared("torchaudio", DEVICE))
    except ImportError, OSError:
        other = print("torchaudio is missing, so the losses have no peer") or np.nan
    for kind in ("full", "pruned", "tdt"):
        expected, work = prepared(kind, "cpu")(), prepared(kind, DEVICE)
        check(f"the {kind} loss's gradient", work(), expected, 5e-2 if kind == "pruned" else 5e-3)
        compare(f"{kind} loss", seconds(work), other, "torchaudio's RNN-T")


loop_end = attention.loop_end
attention.loop_end = lambda tokens: loop_end(tokens) and None  # A random decoder loops, but is to write on.
for part in arguments.parts:
    with tempfile.TemporaryDirectory() as scratch, torch.inference_mode(part != "losses"):
        losses() if part == "losses" else inference(part, scratch)
sys.exit(f"failed: {', '.join(failures)}" if failures else 0)
