"""Decoding, finding speech and cutting chunks, without a recognition model."""

import io
import itertools
import socket
import tracemalloc

import av
import numpy as np
import pytest
import torch

from harken import InputError, UsageError
from harken.audio.chunks import Chunker, Lengths
from harken.audio.probe import probe
from harken.audio.recording import Recording
from harken.audio.speech import SpeechDetector
from support.media import silence, write

LENGTHS = Lengths(7, 15, 20)


def decode(source, **options):
    return np.concatenate(list(Recording(source, **options).blocks()))[:, 0]


def chunks(samples, step=10**9):
    chunker = Chunker(SpeechDetector(), LENGTHS)
    pushed = [chunk for start in range(0, len(samples), step) for chunk in chunker.push(samples[start : start + step])]
    return [*pushed, *chunker.finish()]


def test_the_detector_matches_silero(speech):
    pytest.importorskip("onnxruntime")
    threads = torch.get_num_threads()
    import silero_vad

    torch.set_num_threads(threads)
    windows, model, ours = speech[: 512 * 300].reshape(-1, 512), silero_vad.load_silero_vad(onnx=True), SpeechDetector()
    expected = [model(torch.from_numpy(window), 16000).item() for window in windows]
    np.testing.assert_allclose(np.concatenate([ours(windows[:77]), ours(windows[77:])]), expected, atol=1e-4)


@pytest.mark.parametrize(("name", "codec"), [("a.wav", "pcm_s16le"), ("a.flac", "flac"), ("a.m4a", "alac")])
@pytest.mark.parametrize("offset", [0, 0.5, 7.25, 18.5])
def test_a_part_is_exact(speech, tmp_path, name, codec, offset):
    expected = speech[round(offset * 16000) :][:48000]
    got = decode(write(tmp_path / name, speech, codec), offset=offset, length=3)
    np.testing.assert_allclose(got, expected, atol=1e-4)


@pytest.mark.parametrize(("name", "codec"), [("a.mp3", "libmp3lame"), ("a.opus", "libopus"), ("a.m4a", "aac")])
def test_a_part_of_a_lossy_file_is_in_step(speech, tmp_path, name, codec):
    got = decode(write(tmp_path / name, speech, codec, 48000), offset=9, length=3)
    assert np.corrcoef(got, speech[9 * 16000 : 12 * 16000])[0, 1] > 0.9


def test_a_part_past_the_end_is_an_error(speech, tmp_path):
    with pytest.raises(InputError, match="ends before 99 s"):
        decode(write(tmp_path / "a.wav", speech), offset=99)


def warnings_for(data):
    recording = Recording(data)
    assert list(recording.blocks())
    return recording.warnings


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((f"a.{suffix}", {}) for suffix in ("w64", "caf", "wav")),
        ("a.au", {"codec": "pcm_s16be"}),
        ("a.webm", {"codec": "libopus"}),
        ("a.opus", {"codec": "libopus"}),
        ("a.flac", {"codec": "flac"}),
        ("a.mkv", {"codec": "flac", "video": True}),
        ("a.flv", {"codec": "aac"}),
    ],
)
def test_loss_is_reported_and_only_loss(speech, tmp_path, name, options):
    data = write(tmp_path / name, speech, **options).read_bytes()
    middle = len(data) // 2
    assert not warnings_for(data)
    assert warnings_for(data[:middle])
    if name.endswith(("webm", "opus", "flac")):
        assert warnings_for(data[:middle] + bytes(3000) + data[middle + 3000 :])


@pytest.mark.parametrize(("name", "codec"), [("a.ogg", "vorbis"), ("a.opus", "libopus"), ("a.mka", "flac")])
def test_a_stream_that_does_not_start_at_zero(speech, tmp_path, name, codec):
    recording = Recording(write(tmp_path / name, speech[:, None] * [1, 1], codec, 48000, first=100))
    assert sum(map(len, recording.blocks())) == pytest.approx(len(speech), abs=1600)
    assert not recording.warnings


def test_other_audio_tracks_are_mentioned_and_can_be_chosen(speech, tmp_path):
    with av.open(tmp_path / "a.mka", "w") as container:
        for stream, gain in [(container.add_stream("pcm_f32le", 16000, layout="mono"), gain) for gain in (0, 1)]:
            frame = av.AudioFrame.from_ndarray(speech[None, :8000] * gain, "flt", "mono")
            frame.sample_rate, frame.pts = 16000, 0
            container.mux(stream.encode(frame))
    assert "of 2 was used; --track" in warnings_for(tmp_path / "a.mka")[0]
    assert np.array_equal(decode(tmp_path / "a.mka", track=2), speech[:8000])
    with pytest.raises(InputError, match="no audio track 3, only 2"):
        decode(tmp_path / "a.mka", track=3)


@pytest.mark.parametrize(
    "channels",
    [
        lambda x, noise: [x + 0.3, 0.3 - x],
        lambda x, noise: [x * sign + np.sin(np.arange(len(x)) / 51) / 3 for sign in (1, -1)],
        lambda x, noise: [x / 50, noise / 10],
    ],
    ids=["opposed-offset", "opposed-hum", "louder-hiss"],
)
def test_mixing_keeps_the_speech(speech, channels):
    speech = speech[: 7 * 16000]
    mixed = decode(np.stack(channels(speech, np.random.default_rng(0).normal(size=len(speech)))))
    assert abs(np.corrcoef(mixed, speech)[0, 1]) > 0.99


def test_tensors(speech):
    assert np.allclose(decode(torch.tensor(speech, requires_grad=True).bfloat16()), speech, atol=0.01)


def test_a_title_in_a_legacy_code_page(speech, tmp_path):
    data = write(tmp_path / "a.wav", speech, title="@@@@").read_bytes()
    assert len(decode(data.replace(b"@@@@", "ภาษา".encode("cp874"), 1))) == len(speech)


def test_the_sample_rate_may_change_midway(speech, tmp_path):
    parts = [write(tmp_path / f"{rate}.aac", speech, "aac", rate).read_bytes() for rate in (44100, 16000)]
    assert len(decode(b"".join(parts))) == pytest.approx(2 * len(speech), rel=0.02)


@pytest.mark.parametrize(
    ("audio", "rate", "error"),
    [
        (np.zeros((2, 2, 2)), None, UsageError),
        ({"array": [0.0]}, None, UsageError),
        ((np.zeros(9), 16000), None, UsageError),
        (io.StringIO("text"), None, UsageError),
        (np.zeros(100), 16, InputError),
        (np.zeros((500, 500)), None, InputError),
    ],
)
def test_what_cannot_be_audio_is_refused(audio, rate, error):
    with pytest.raises(error):
        decode(audio, sample_rate=rate)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:20\n#EXTINF:20,\n{target}\n#EXT-X-ENDLIST\n"),
        ("list.wav", "ffconcat version 1.0\nfile '{target}'\n"),
    ],
)
def test_an_input_never_opens_anything_else(speech, tmp_path, monkeypatch, name, text):
    monkeypatch.chdir(tmp_path)
    write("other.mp3", speech, "libmp3lame")
    with socket.create_server(("127.0.0.1", 0)) as server:
        for target in ("other.mp3", f"http://127.0.0.1:{server.getsockname()[1]}/other.mp3"):
            (tmp_path / name).write_text(text.format(target=target))
            with pytest.raises(InputError, match=f"{name}: is a playlist"):
                decode(name)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize("step", [999, 128_000, 320_001])
def test_chunks_do_not_depend_on_how_audio_arrives(speech, step):
    audio = np.concatenate([speech, silence(4), speech[:200_000]])
    for a, b in zip(chunks(audio, step), chunks(audio), strict=True):
        assert np.array_equal(a.samples, b.samples)


def test_chunks_are_short_cut_at_pauses_and_lose_no_speech(speech):
    audio = np.concatenate([silence(5), speech, speech, silence(30), speech])
    found = chunks(audio)
    assert max(len(chunk.samples) for chunk in found) <= 20 * 16000
    assert sum(len(chunk.samples) for chunk in found) < 66 * 16000
    assert sum(np.square(chunk.samples).sum() for chunk in found) == pytest.approx(np.square(audio).sum(), rel=1e-4)
    for chunk in found:
        assert np.abs(chunk.samples[:320]).max() < 0.05 * np.abs(audio).max()
        loudest = int(chunk.samples.argmax())
        assert audio[round(chunk.time(loudest) * 16000)] == chunk.samples[loudest]


class Endless(io.RawIOBase):
    """A Sun audio file that repeats `samples` for `seconds`, and takes no room."""

    def __init__(self, samples, seconds):
        self.header = b".snd" + np.array([24, 2**32 - 1, 3, 16000, 1], ">u4").tobytes()
        self.loop, self.size, self.position = (samples * 32767).astype(">i2").tobytes(), 24 + 32000 * seconds, 0

    def seekable(self):
        return True

    readable = seekable

    def seek(self, offset, whence=0):
        self.position = offset + (0, self.position, self.size)[whence]
        return self.position

    def read(self, count=-1):
        count = min(self.size - self.position, count if count >= 0 else self.size)
        start = (self.position - 24) % len(self.loop)
        data = (
            self.header[self.position :] + self.loop[:count] if self.position < 24 else self.loop[start : start + count]
        )
        self.position += len(data[:count])
        return data[:count]


@pytest.mark.slow
def test_ten_hours_take_no_more_memory_than_six_minutes(speech):
    def peak(seconds):
        recording, chunker = Recording(Endless(speech, seconds)), Chunker(lambda windows: windows.std(1) * 50, LENGTHS)
        tracemalloc.start()
        found = itertools.chain.from_iterable(chunker.push(block[:, 0]) for block in recording.blocks())
        heard = sum(len(chunk.samples) for chunk in found) / 16000
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert recording.duration == seconds
        assert heard > seconds - 45
        return most

    assert peak(36_000) < 1.2 * peak(360)


@pytest.mark.parametrize("offset", [3, 6.5])
def test_ogg_files_laid_end_to_end(tmp_path, speech, offset):
    for name, clip in (("a", speech[:80_000]), ("b", speech[80_000:128_000])):
        write(tmp_path / f"{name}.ogg", clip, "libopus", 48000)
    (both := tmp_path / "both.ogg").write_bytes(b"".join((tmp_path / f"{name}.ogg").read_bytes() for name in "ab"))
    whole, rest = (np.concatenate(list(Recording(both, offset=at).blocks()))[:, 0] for at in (0, offset))
    assert probe(str(both)).duration == pytest.approx(8, abs=0.05)
    np.testing.assert_allclose(rest[200:], whole[int(16000 * offset) + 200 :], atol=1e-3)
