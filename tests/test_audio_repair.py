"""Files whose header declares only part of their audio."""

import io
import wave

import numpy as np
import pytest

from harken.audio import repair
from harken.audio.probe import probe
from harken.audio.recording import Recording
from support.media import write

FIRST_SAMPLE_COUNT = 80_000
TOTAL_SAMPLE_COUNT = 200_001
CODECS = {"wav": "pcm_s16le", "w64": "pcm_s16le", "aiff": "pcm_s16be", "caf": "pcm_s16le", "m4a": "alac"}
ID3V1_TAG = b"TAG" + b"a title".ljust(125)
ID3V2_TAG = b"ID3\x03\x00\x00\x00\x00\x08\x00" + b"x" * 1024


@pytest.fixture(scope="module")
def samples(speech):
    return speech[:TOTAL_SAMPLE_COUNT]


def encode_pcm(samples):
    return np.round(samples * 2**15).astype("<i2").tobytes()


def encode_wav(samples):
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, 16000, 0, "NONE", ""))
        writer.writeframes(encode_pcm(samples))
    return file.getvalue()


def build_chunk(name, body):
    return name + len(body).to_bytes(4, "little") + body + bytes(len(body) % 2)


def set_sizes(wav, *, data_size=None, riff_size=None):
    wav = bytearray(wav)
    if data_size is not None:
        wav[40:44] = data_size.to_bytes(4, "little")
    if riff_size is not None:
        wav[4:8] = riff_size.to_bytes(4, "little")
    return bytes(wav)


def append_chunks(wav, chunks):
    return set_sizes(wav + chunks, riff_size=len(wav + chunks) - 8)


def assert_decodes_to(path, data, expected):
    path.write_bytes(data)
    recording = Recording(path)
    np.testing.assert_allclose(recording.samples(), expected, atol=1e-4)
    assert recording.warnings == []
    assert probe(str(path)).duration == pytest.approx(len(expected) / 16000, abs=1e-5)
    np.testing.assert_allclose(Recording(path, offset=4, length=3).samples(), expected[64_000:112_000], atol=1e-4)


LIST_CHUNK = build_chunk(b"LIST", b"INFO" + build_chunk(b"ICMT", b"a comment " * 99 + b"!"))
TRAILERS = {
    "list": LIST_CHUNK,
    "odd-sized": build_chunk(b"id3 ", b"x" * 1001) + LIST_CHUNK,
    "id3v1": ID3V1_TAG,
    "id3v2": ID3V2_TAG,
}


@pytest.mark.parametrize("extension", CODECS)
def test_decode_concatenated_files_reads_all_parts(samples, tmp_path, extension):
    samples = samples[:200_000]  # FFmpeg's Wave64 muxer counts any padding as samples.
    parts = np.split(samples, [FIRST_SAMPLE_COUNT, 150_004])
    data = [write(tmp_path / f"part.{extension}", part, CODECS[extension], title="t").read_bytes() for part in parts]
    assert_decodes_to(tmp_path / "joined", b"".join(data), samples)


@pytest.mark.parametrize("extension", ["wav", "w64", "aiff", "caf"])
def test_decode_stale_size_reads_all_samples(samples, tmp_path, extension):
    first = write(tmp_path / f"first.{extension}", samples[:FIRST_SAMPLE_COUNT], CODECS[extension]).read_bytes()
    rest = np.frombuffer(encode_pcm(samples[FIRST_SAMPLE_COUNT:]), "<i2")
    assert_decodes_to(
        tmp_path / "stale", first + rest.astype(">i2" if extension == "aiff" else "<i2").tobytes(), samples
    )


@pytest.mark.parametrize("container_format", ["RF64", "W64", "AIFF"])
def test_decode_stale_libsndfile_header_reads_all_samples(samples, tmp_path, container_format):
    soundfile = pytest.importorskip("soundfile")
    first, whole = io.BytesIO(), io.BytesIO()
    soundfile.write(first, samples[:FIRST_SAMPLE_COUNT], 16000, "FLOAT", format=container_format)
    soundfile.write(whole, samples[:200_000], 16000, "FLOAT", format=container_format)
    data = first.getvalue() + whole.getvalue()[len(first.getvalue()) :]
    assert_decodes_to(tmp_path / "stale", data, samples[:200_000])


@pytest.mark.parametrize("trailer", [b"", *TRAILERS.values()], ids=["none", *TRAILERS])
@pytest.mark.parametrize("data_size", [0, 2 * FIRST_SAMPLE_COUNT, 2 * FIRST_SAMPLE_COUNT + 1, 0x7FFFF000, 2**32 - 1])
def test_decode_wrong_data_size_stops_at_trailing_metadata(samples, tmp_path, data_size, trailer):
    wav = set_sizes(encode_wav(samples), data_size=data_size, riff_size=min(data_size + 36, 2**32 - 1))
    assert_decodes_to(tmp_path / "a.wav", wav + trailer, samples)


@pytest.mark.parametrize(
    "trailer",
    [*TRAILERS.values(), build_chunk(b"xyzw", b"y" * 9000), LIST_CHUNK[:-300], LIST_CHUNK + b"\xfe" * 900, bytes(4000)],
    ids=[*TRAILERS, "unknown-chunk", "truncated-chunk", "wrong-chunk-size", "zero-padding"],
)
def test_decode_sound_file_ignores_trailing_metadata(samples, tmp_path, trailer):
    assert_decodes_to(tmp_path / "a.wav", append_chunks(encode_wav(samples), trailer), samples)


@pytest.mark.parametrize("data_size", [None, 0, 2**32 - 1])
def test_decode_concatenated_wavs_skips_headers_and_metadata(samples, tmp_path, data_size):
    wavs = [append_chunks(encode_wav(part), LIST_CHUNK) for part in np.array_split(samples, 30)]
    assert_decodes_to(tmp_path / "a.wav", b"".join(set_sizes(wav, data_size=data_size) for wav in wavs), samples)


def test_decode_samples_appended_after_metadata_are_read(samples, tmp_path):
    first = append_chunks(encode_wav(samples[:FIRST_SAMPLE_COUNT]), LIST_CHUNK)
    assert_decodes_to(tmp_path / "a.wav", first + encode_pcm(samples[FIRST_SAMPLE_COUNT:]), samples)


def test_decode_concatenated_wavs_of_different_formats_keeps_clock(samples, tmp_path):
    second = write(tmp_path / "b.wav", samples[FIRST_SAMPLE_COUNT:, None] * [1, 1], "pcm_s24le", 44100).read_bytes()
    path = tmp_path / "a.wav"
    path.write_bytes(encode_wav(samples[:FIRST_SAMPLE_COUNT]) + second)
    decoded = Recording(path).samples()
    assert len(decoded) == pytest.approx(len(samples), abs=2)
    assert np.corrcoef(decoded[100_000:190_000], samples[100_000:190_000])[0, 1] > 0.99
    assert np.corrcoef(Recording(path, offset=8, length=2).samples(), samples[128_000:160_000])[0, 1] > 0.99
    assert probe(str(path)).duration == pytest.approx(len(samples) / 16000, abs=1e-3)


def test_decode_concatenation_with_truncated_part_warns(samples):
    recording = Recording(encode_wav(samples)[: 44 + 2 * FIRST_SAMPLE_COUNT + 1] + encode_wav(samples))
    np.testing.assert_allclose(recording.samples(), [*samples[:FIRST_SAMPLE_COUNT], *samples], atol=1e-4)
    assert len(recording.warnings) == 1
    assert "cut short" in recording.warnings[0]


def test_decode_segments_of_repaired_file_scans_it_once(samples, tmp_path, monkeypatch):
    scanned_sizes = []
    find_recordings = repair._find_recordings

    def record_scan(file, file_size):
        scanned_sizes.append(file_size)
        return find_recordings(file, file_size)

    monkeypatch.setattr(repair, "_find_recordings", record_scan)
    path = tmp_path / "a.wav"
    path.write_bytes(set_sizes(encode_wav(np.tile(samples, 3)), data_size=0))
    assert [len(Recording(path, offset=offset, length=1).samples()) for offset in (0, 15, 30)] == [16_000] * 3
    assert scanned_sizes == [path.stat().st_size]
