"""Ordinary recordings that trip recognisers up, through a model of each family."""

import io
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import soxr

import harken
from support.media import SAMPLE, SAMPLE_TEXT, music, plain, silence, words_apart, write

pytestmark = pytest.mark.published

LOSSY = 2  # Words that a lossy change may cost.


@pytest.fixture(scope="module", params=["parakeet", "whisper", "wav2vec2"])
def model(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def expected(model):
    transcript = model.transcribe(SAMPLE)
    assert words_apart(transcript, SAMPLE_TEXT) <= 1
    return transcript


def test_phone_recording_as_path_bytes_file_and_standard_input(model, speech, expected, tmp_path):
    path = write(tmp_path / "a.m4a", speech, "aac", 44100)
    data = path.read_bytes()
    assert data.index(b"moov") > data.index(b"mdat")
    transcript = model.transcribe(path)
    assert words_apart(transcript, expected) <= LOSSY
    assert model.transcribe(data) == model.transcribe(io.BytesIO(data)) == transcript
    command = [sys.executable, "-m", "harken", "transcribe", "--device=cpu", "-m", model.name, "-"]
    piped = subprocess.check_output(command, input=data)
    assert piped.decode().split() == transcript.text.split()


@pytest.mark.parametrize(
    ("name", "gains", "options", "apart"),
    [
        ("telephone.wav", [1], {"codec": "pcm_mulaw", "rate": 8000}, LOSSY),
        ("24bit.wav", [1], {"codec": "pcm_s24le"}, 0),
        ("float.wav", [1], {"codec": "pcm_f32le"}, 0),
        ("studio.flac", [1, 1], {"codec": "flac", "rate": 96000}, LOSSY),
        ("eight.wav", [1] * 8, {}, 0),
        ("video.mp4", [1, 1], {"codec": "aac", "rate": 48000, "video": True}, LOSSY),
        ("really-flac.mp3", [1], {"codec": "flac", "format": "flac"}, 0),
        ("UPPER.WAV", [1], {"format": "wav"}, 0),
        ("voice.opus", [1], {"codec": "libopus", "rate": 48000}, LOSSY),
        ("right-only.wav", [0, 1], {}, 0),
        ("centre-only.wav", [0, 0, 1, 0, 0, 0], {}, 0),
        ("cancelling.wav", [1, -1], {}, 0),
        ("quiet.wav", [0.01], {}, LOSSY),
    ],
)
def test_the_same_words(model, speech, expected, tmp_path, name, gains, options, apart):
    transcript = model.transcribe(write(tmp_path / name, speech[:, None] * gains, **options))
    assert words_apart(transcript, expected) <= apart
    assert not transcript.warnings


@pytest.mark.parametrize(
    "shape",
    [
        lambda x: np.stack([x, x]),
        lambda x: np.stack([x, x], 1),
        lambda x: (x * 32768).astype(np.int16),
        lambda x: (x * 32768).astype(np.int64),
        lambda x: (x.astype(float) * 2**31).astype(np.int32),
        lambda x: x.tolist(),
    ],
)
def test_arrays(model, speech, expected, shape):
    assert model.transcribe(shape(speech)).text == expected.text


def test_an_array_at_another_rate(model, speech, expected):
    assert words_apart(model.transcribe(soxr.resample(speech, 16000, 44100), sample_rate=44100), expected) <= LOSSY


def test_damaged_frames_are_reported_and_the_rest_is_heard(model, speech, expected, tmp_path):
    path = write(tmp_path / "damaged.mp3", speech, "libmp3lame", 44100)
    data = path.read_bytes()
    path.write_bytes(data[: len(data) // 2] + bytes(3000) + data[len(data) // 2 + 3000 :])
    with pytest.warns(harken.AudioWarning, match="damaged.mp3"):
        assert words_apart(model.transcribe(path), expected) <= 4


@pytest.mark.parametrize(
    ("name", "codec"), [("a.wav", "pcm_s16le"), ("a.flac", "flac"), ("a.mp3", "libmp3lame"), ("a.opus", "libopus")]
)
def test_a_file_cut_short_is_reported_and_the_rest_is_heard(model, speech, expected, tmp_path, name, codec):
    path = write(tmp_path / name, speech, codec)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.warns(harken.AudioWarning, match=name):
        assert plain(model.transcribe(path)).startswith(plain(expected)[:100])


def test_times_follow_the_clock_across_a_gap(model, speech, expected, tmp_path):
    with pytest.warns(harken.AudioWarning, match="audio is missing"):
        words = model.transcribe(write(tmp_path / "gap.mka", speech, "flac", skip=(5, 10))).words
    assert not [word for word in words if 5.6 < word.start < 9.8]
    assert [word.start for word in words[-10:]] == pytest.approx([w.start for w in expected.words[-10:]], abs=0.25)


TIME = np.arange(20 * 16000) / 16000
NOISE = np.random.default_rng(0).normal(size=len(TIME))


@pytest.mark.parametrize(
    "samples",
    [
        0 * TIME,
        np.sin(314 * TIME) / 2,
        np.sin(2765 * TIME) / 8,
        NOISE / 4,
        NOISE / 1e4,
        NOISE.cumsum() / 2e3,
        NOISE[:320] / 9,
        music(40) / 10,
    ],
    ids=["silence", "hum", "tone", "noise", "hiss", "rumble", "20ms", "music"],
)
def test_no_speech_gives_no_text(cli, model, samples):
    assert cli("transcribe", "-m", model.name, write("a.wav", samples)) == (0, "", "")


def test_speech_under_louder_music(parakeet, speech):
    audio = speech / 3 + music(len(speech) / 16000) * speech.std() * 0.8
    assert words_apart(parakeet.transcribe(audio), SAMPLE_TEXT) <= 5


def make_plucked_notes(pitch_factor):
    """12 s of synthetic plucked notes, at whose onsets the VAD fires."""
    time = np.arange(4000) / 16000
    pitches = pitch_factor * np.array([220, 261.6, 329.6, 392, 440, 329.6, 293.7, 246.9] * 6)
    notes = [
        sum(np.sin(2 * np.pi * pitch * k * time) / k for k in range(1, 5)) * np.exp(-6 * time) for pitch in pitches
    ]
    return np.float32(0.12 * np.concatenate(notes))


@pytest.mark.parametrize("pitch_factor", [0.6, 1])
def test_music_intro_gets_no_words(model, speech, pitch_factor):
    transcript = model.transcribe(np.concatenate([make_plucked_notes(pitch_factor), speech[:56_000]]))
    assert words_apart(transcript, SAMPLE_TEXT.split(".")[0]) <= 1
    assert transcript.words[0].start > 11.5


def test_a_long_pause_invents_and_loses_nothing(model, speech, expected):
    at = round(8.3 * 16000)
    transcript = model.transcribe(np.concatenate([speech[:at], np.tile(NOISE, 3) / 2e3, speech[at:]]))
    assert words_apart(transcript, SAMPLE_TEXT) <= 1
    assert transcript.words[-1].start == pytest.approx(expected.words[-1].start + 60, abs=0.25)


@pytest.mark.parametrize("pause", [0, 0.4, 10])
def test_a_short_clip_with_silence_around_it(model, speech, pause):
    transcript = model.transcribe(np.concatenate([silence(pause), speech[:56_000], silence(pause)]))
    assert plain(transcript) == plain(SAMPLE_TEXT.split(".")[0])
    assert transcript.words[0].start == pytest.approx(pause + 0.1, abs=0.3)


def test_a_clip_gets_the_same_text_alone_in_a_batch_and_beside_other_threads(model, speech):
    clips = [speech[:20_000], speech, speech[130_000:170_000], silence(1), speech[250_000:]]
    alone = [model.transcribe(clip).text for clip in clips]
    assert [transcript.text for transcript in model.transcribe_many(clips)] == alone
    with ThreadPoolExecutor(5) as pool:
        assert [transcript.text for transcript in pool.map(model.transcribe, clips)] == alone


def test_audio_that_ends_inside_a_word(model, speech):
    transcript = model.transcribe(speech[:42_345])
    edges = [edge for word in transcript.words for edge in (word.start, word.end)]
    assert len(transcript.words) > 6
    assert sorted([0, *edges, 42_345 / 16000]) == [0, *edges, transcript.duration]
    assert all(word.start < word.end and 0 < word.probability <= 1 for word in transcript.words)


def test_each_channel_of_a_call_apart(model, speech):
    first, second = speech[:56_000], speech[56_000:132_000]
    call = np.stack([np.concatenate([first, silence(3)]), np.concatenate([silence(1.75), second])], 1)
    segments = model.transcribe(call, split_channels=True).segments
    sentences = [plain(sentence) for sentence in SAMPLE_TEXT.split(".")]
    assert [(segment.channel, plain(segment.text)) for segment in segments] == [(1, sentences[0]), (2, sentences[1])]
