import json
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import soxr
import torch

import harken
from harken.models.streaming import StreamingEncoder
from harken.options import TranscribeOptions
from harken.recognize.transcript import spelled
from support.media import SAMPLE, SAMPLE_TEXT
from support.native import make_native

STREAMS = "features=kaldi", "chunk=4", "context=12"


def in_pieces(samples, seed, largest=9000):
    edges = np.random.default_rng(seed).integers(0, largest, len(samples)).cumsum()
    return np.split(samples, edges[edges < len(samples)])


def finals(stream, pieces):
    updates = [update for piece in pieces for update in stream.push(piece)] + stream.finish()
    return [word for update in updates if update.final for word in update.words]


@pytest.mark.parametrize("length", [300, 5120, 5281, 61_111])
@torch.inference_mode()
def test_the_streamed_encoder_equals_the_whole(tmp_path, speech, length):
    folder = make_native(tmp_path, "fastconformer-ctc", *STREAMS)
    model, clip = harken.load(folder, precision="fp32").prepare(TranscribeOptions()).model, speech[9000:][:length]
    encoder, pieces = StreamingEncoder(model), in_pieces(clip, length)
    frames = [x for piece in pieces for x in encoder.push(piece, piece is pieces[-1])]
    torch.testing.assert_close(torch.cat(frames), model.encode([clip])[0], atol=2e-4, rtol=0)


@pytest.mark.parametrize("precision", ["fp32", "auto"])
@pytest.mark.parametrize("recipe", ["fastconformer-ctc", "fastconformer-tdt"])
def test_cache_aware_streaming_gives_the_offline_text(tmp_path, speech, recipe, precision):
    model = harken.load(make_native(tmp_path, recipe, *STREAMS), precision=precision)
    for audio in (speech[:50_000], np.concatenate([speech, np.zeros(70_000, np.float32), speech])):
        offline, live = model.transcribe(audio).text, spelled(finals(model.stream(), in_pieces(audio, 0)))
        assert offline and live.replace(" ", "") == offline.replace(" ", "")


def test_buffered_text_is_final_soon_after_a_pause_however_it_arrives(parakeet, speech):
    audio, stream, seen = np.concatenate([speech, np.zeros(48_000, np.float32)] * 2), parakeet.stream(), []
    for at in range(0, len(audio), 1600):
        seen += [((at + 1600) / 16000, update) for update in stream.push(audio[at : at + 1600])]
    words = [word for _, update in seen if update.final for word in update.words]
    assert not stream.finish() and any(not update.final and update.text for _, update in seen)
    assert harken.score(f"{SAMPLE_TEXT} {SAMPLE_TEXT}", spelled(words), language="en").error_rate < 5
    assert sum(len(u.words) for now, u in seen if u.final and now < len(speech) / 16000 + 0.9) == len(words) / 2
    assert all(a.end <= b.start for a, b in pairwise(words))
    assert finals(parakeet.stream(), in_pieces(audio, 1, 90_000)) == words
    raw = (soxr.resample(audio, 16000, 44100) * 30000).astype("<i2").tobytes()
    assert spelled(finals(parakeet.stream(44100), [raw[:100_001], raw[100_001:]])) == spelled(words)


def test_every_family_streams_speech_without_pauses_and_silence(family, speech):
    model = harken.load(family)
    assert not finals(model.stream(), [np.zeros(160_000, np.int16)])
    words = finals(
        stream := model.stream(language="en" if "whisper" in family.name else None), [np.tile(speech[8000:100_000], 6)]
    )
    assert len(words) > 1
    assert all(a.end <= b.start for a, b in pairwise(words))
    assert {word.model for word in words} == {family.name}
    with pytest.raises(harken.UsageError, match="finished"):
        stream.push(speech)


def test_final_update_carries_each_warning_once(speech):
    stream = harken.load(Path(__file__).with_name("released") / "dialects-1").stream(dialect="unknown")
    updates = stream.push(np.concatenate([speech[:56_000], np.zeros(32_000, np.float32)] * 2)) + stream.finish()
    warnings = [warning for update in updates for warning in update.warnings]
    assert len(warnings) == 1
    assert "the shared model was used" in warnings[0]
    assert {name for update in updates for name in update.models} == {"dialects-1/shared"}


@pytest.mark.slow
def test_standard_input(tiny, speech):
    command, raw = [sys.executable, "-m", "harken", "transcribe", "-", "--live", "-m", tiny, "-f=jsonl"], speech * 2**15
    lines = subprocess.check_output(command, input=raw.astype("<i2").tobytes()).splitlines()
    printed = [word["word"] for line in map(json.loads, lines) if line["type"] == "final" for word in line["words"]]
    assert printed and printed == [word.word for word in finals(harken.load(tiny).stream(), [raw.astype(np.int16)])]
    refused = subprocess.run(command, input=SAMPLE.read_bytes(), capture_output=True)
    assert refused.returncode == 1 and b"raw 16-bit" in refused.stderr
