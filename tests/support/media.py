"""Recordings for tests, written with PyAV's encoders."""

import re
from pathlib import Path

import av
import jiwer
import numpy as np
import soxr

SAMPLE = Path(__file__).parents[2] / "examples" / "sample.flac"
SAMPLE_TEXT = SAMPLE.with_suffix(".txt").read_text()


def read(path):
    with av.open(str(path)) as container:
        resampler = av.AudioResampler("flt", "mono", 16000)
        frames = [out for frame in [*container.decode(audio=0), None] for out in resampler.resample(frame)]
    return np.concatenate([frame.to_ndarray()[0] for frame in frames])


def write(path, samples, codec="pcm_s16le", rate=16000, *, format=None, video=False, skip=(0, 0), title=None, first=0):
    """`samples` are at 16 kHz, (samples,) or (samples, channels). Frames within `skip` seconds are left out."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", format) as container:
        if title:
            container.metadata["title"] = title
        if video:
            picture = container.add_stream("mpeg4", 1, width=32, height=32)
        if samples is not None:
            samples = soxr.resample(np.float32(samples).reshape(len(samples), -1), 16000, rate)
            layout = {1: "mono", 2: "stereo", 6: "5.1", 8: "7.1"}[samples.shape[1]]
            sound = container.add_stream(codec, rate, layout=layout, options={"strict": "experimental"})
            for start in range(0, len(samples), 4608):
                frame = av.AudioFrame.from_ndarray(samples[start : start + 4608].reshape(1, -1), "flt", layout)
                frame.sample_rate, frame.pts = rate, first * rate + start
                if not skip[0] <= start / rate < skip[1]:
                    container.mux(sound.encode(frame))
            container.mux(sound.encode(None))
        if video:
            for _ in range(3):
                container.mux(picture.encode(av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8), "rgb24")))
            container.mux(picture.encode(None))
    return path


def silence(seconds):
    return np.zeros(round(seconds * 16000), np.float32)


def plain(text):
    return " ".join(re.sub(r"[^\w']", " ", str(text).lower()).split())


def words_apart(a, b):
    counts = jiwer.process_words(plain(a), plain(b))
    return counts.substitutions + counts.deletions + counts.insertions


def music(seconds, seed=0):
    """Synthetic chords and drums, with a deviation of 1."""
    random, time = np.random.default_rng(seed), np.arange(12_000) / 16000
    samples = np.zeros(round(seconds * 16000) + len(time))
    for start in range(0, len(samples) - len(time), 4000):
        pitches = 196 * 2 ** (random.choice([0, 2, 4, 7, 9, 12, 14, 16], 3) / 12)
        chord = sum(np.sin(2 * np.pi * pitch * n * time) / n for pitch in pitches for n in range(1, 7))
        drum = 2 * random.normal(size=len(time)) * np.exp(-30 * time)
        samples[start : start + len(time)] += chord * np.exp(-3 * time) + drum
    return np.float32(samples[: -len(time)] / samples.std())
