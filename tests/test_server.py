"""The server, through OpenAI's own client and plain HTTP."""

import json
import re
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import openai
import pytest
from openai.types.audio import TranscriptionVerbose
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

import harken
from harken.recognize import scheduler
from harken.recognize.frame_listener import FrameListener
from support.media import SAMPLE, SAMPLE_TEXT, write
from support.serving import serving, wait_until

ROUTE = "/v1/audio/transcriptions"


@pytest.fixture(scope="module")
def model(tiny):
    return harken.load(tiny, threads=2)


@pytest.fixture(scope="module")
def server(model):
    with serving(model) as service:
        yield service


@pytest.fixture
def wav(tmp_path):
    def encoded(samples, name="a.wav", **options):
        write(tmp_path / name, samples, **options)
        return (tmp_path / name).read_bytes()

    return encoded


@pytest.fixture
def gate(monkeypatch):
    """Batches wait until it is set, and are listed."""
    event, hear = threading.Event(), scheduler.hear
    event.batches = []
    monkeypatch.setattr(scheduler, "hear", lambda batch: (event.batches.append(batch), event.wait(60), hear(batch)))
    yield event
    event.set()


def post(service, audio=None, headers=None, **fields):
    files = {"file": ("a.wav", SAMPLE.read_bytes() if audio is None else audio)}
    return httpx.post(service.url + ROUTE, files=files, data=fields, headers=headers, timeout=120, trust_env=False)


def client(service, key="none"):
    return openai.OpenAI(base_url=f"{service.url}/v1", api_key=key, max_retries=0)


def test_openais_client_in_every_format(server, model, wav, speech):
    audio, api = wav(np.tile(speech, 4)), client(server)
    expected = model.transcribe(audio)

    def create(**fields):
        return api.audio.transcriptions.create(file=("a.wav", audio), model="whisper-1", **fields)

    assert create(prompt="a hint", temperature=0).text == create(response_format="text").strip() == expected.text
    assert [create(response_format=each) for each in ("srt", "vtt")] == [
        harken.render(expected, f) for f in ("srt", "vtt")
    ]
    verbose = create(response_format="verbose_json", timestamp_granularities=["word", "segment"])
    TranscriptionVerbose.model_validate(verbose.model_dump())
    assert [(w.word, w.start, w.end) for w in verbose.words] == [(w.word, w.start, w.end) for w in expected.words]
    assert [segment.text.lstrip() for segment in verbose.segments] == [segment.text for segment in expected.segments]
    assert "".join(segment.text for segment in verbose.segments).lstrip() == expected.text
    *deltas, done = create(stream=True)
    assert len(deltas) > 1 and "".join(event.delta for event in deltas) == done.text == expected.text
    with pytest.raises(openai.BadRequestError, match="cannot translate") as raised:
        api.audio.translations.create(file=SAMPLE, model="whisper-1")
    assert "/" not in raised.value.body["message"]


def test_translation_and_language(whisper):
    with serving(whisper) as service:
        result = client(service).audio.translations.create(file=SAMPLE, model="x", response_format="verbose_json")
    assert result.language == "english" and harken.score(SAMPLE_TEXT, result.text, language="en").error_rate < 15


@pytest.mark.parametrize("field", ["timestamp_granularities", "timestamp_granularities[]"])
def test_timestamp_granularities_with_or_without_brackets_returns_words(server, model, field):
    expected = [(word.word, word.start, word.end) for word in model.transcribe(SAMPLE).words]
    body = post(server, language="", model="whisper-1", response_format="verbose_json", **{field: "word"}).json()
    assert len(expected) > 0
    assert [(word["word"], word["start"], word["end"]) for word in body["words"]] == expected
    assert "segments" not in body


def test_prompt_for_model_without_prompts_is_ignored_with_warning(server):
    body = post(server, prompt="a hint").json()
    assert body["text"] == post(server).json()["text"]
    assert body["warnings"] == [f"the prompt was ignored, because {server.name} cannot use it"]


def test_response_names_model_without_local_path(server, tiny):
    response = post(server, response_format="verbose_json")
    assert len(response.json()["models"]) == 1
    assert str(tiny.parent) not in response.text


def test_silence_is_empty_text(server, wav):
    response = post(server, wav(np.zeros(32_000, np.float32)))
    assert (response.status_code, response.json()["text"]) == (200, "")


def test_twenty_at_once_share_batches_and_get_what_they_get_alone(server, wav, speech, gate):
    clips = [wav(speech[: 40_000 + 3000 * number]) for number in range(20)]
    with ThreadPoolExecutor(20) as pool:
        together = pool.map(lambda clip: post(server, clip).json(), clips)
        wait_until(lambda: len(server.scheduler._waiting) + len({p.job for b in gate.batches for p in b}) >= 20)
        gate.set()
        together, shared = list(together), max(len({p.job for p in b if p.passages}) for b in gate.batches)
    assert together == [post(server, clip).json() for clip in clips] and shared > 3


@pytest.mark.slow
def test_a_long_upload_starves_no_short_one_and_stops_when_its_client_leaves(server, wav, speech, gate):
    request = httpx.Request("POST", server.url + ROUTE, files={"file": ("long", wav(np.tile(speech, 120)))})
    head = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())
    with socket.create_connection((request.url.host, request.url.port)) as leaver, ThreadPoolExecutor() as pool:
        leaver.sendall(f"POST {ROUTE} HTTP/1.1\r\n{head}\r\n".encode() + request.read())
        wait_until(lambda: len(gate.batches) == server.recognizer.workers)  # Or an idle one takes the short upload.
        short = pool.submit(post, server)
        wait_until(lambda: len(server.scheduler._waiting) == 2)
        gate.set()
        assert short.result().status_code == 200
    wait_until(lambda: not (server.uploads.taken or server.scheduler._steps))
    names = [piece.job.recording.name for batch in gate.batches for piece in batch if piece.passages]
    assert names.index("a.wav") < 8 and len(names) < 50  # Of about 100.
    assert 'status="499"} 1' in httpx.get(f"{server.url}/metrics").text


def test_limits(model, wav, speech, gate):
    with serving(model, max_queue=1, max_mb=1, max_hours=30 / 3600) as service, ThreadPoolExecutor() as pool:
        first = pool.submit(post, service)
        wait_until(lambda: gate.batches)
        full = post(service)
        assert (full.status_code, full.json()["error"]["type"]) == (503, "server_error") and full.headers["retry-after"]
        gate.set()
        assert first.result().status_code == 200
        wait_until(lambda: not service.uploads.taken)
        count, long = len(gate.batches), np.tile(speech, 2)
        for audio in (bytes(1_100_000), wav(long, rate=8000), wav(long, "a.aac", codec="aac", format="adts")):
            assert post(service, audio).status_code == 413 and len(gate.batches) == count
            wait_until(lambda: not service.uploads.taken)
        endless = [b'--x\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n', bytes(1_100_000)]
        kind = {"content-type": "multipart/form-data; boundary=x"}
        assert httpx.post(service.url + ROUTE, content=iter(endless), headers=kind).status_code == 413


def test_mistakes_have_openais_shape(server):
    responses = [
        post(server, b"no audio"),
        post(server, b"#EXTM3U\n" + bytes(SAMPLE)),
        post(server, response_format="xml"),
        post(server, language="th"),
        httpx.post(server.url + ROUTE, data={"file": str(SAMPLE)}),
        httpx.post(server.url + ROUTE, content=b"x", headers={"content-type": "multipart/form-data; boundary=y"}),
        httpx.post(server.url + "/v1/render", json={"format": "srt"}),
        httpx.get(server.url + ROUTE),
        httpx.get(server.url + "/docs"),
    ]
    assert [response.status_code for response in responses] == [400] * 7 + [405, 404]
    assert all(response.json()["error"].keys() == {"message", "type", "param", "code"} for response in responses)


def test_a_request_names_no_file_and_no_model(server, tmp_path):
    (secret := tmp_path / "words.txt").write_text("abc\n")
    fields = dict.fromkeys(["model", "lm", "punctuate", "spelling", "lexicon"], str(secret))
    assert post(server, **fields).json() == post(server).json()


def test_hotword_that_model_cannot_spell_is_rejected_by_name(server, tiny):
    response = post(server, hotwords="word4")
    assert response.status_code == 400
    assert "'word4'" in response.json()["error"]["message"]
    assert str(tiny) not in response.text


def test_keys_and_other_sites(server, model, cli):
    for headers in ({"origin": "https://other.example"}, {"origin": "null"}, {"host": "other.example"}):
        assert post(server, headers=headers).status_code == 403
    assert post(server, headers={"origin": server.url}).status_code == 200
    with pytest.raises(InvalidStatus, match="403"):
        connect(server.url.replace("http", "ws") + "/v1/audio/live", origin="https://other.example")
    with serving(model, api_key="secret") as service:
        with pytest.raises(openai.AuthenticationError):
            client(service, "wrong").models.list()
        assert client(service, "secret").models.list().data
        assert [httpx.get(service.url + path).status_code for path in ("/", "/health", "/metrics")] == [200, 200, 401]
    status, _, messages = cli("serve", "--host", "0.0.0.0")
    assert status == 2 and "needs a key" in messages


@pytest.mark.slow
def test_a_signal_finishes_uploads_and_live_speech(tiny, model, wav, speech):
    raw, audio, stream = (speech[:60_000] * 2**15).astype("<i2").tobytes(), wav(np.tile(speech, 20)), model.stream()
    expected = [update.text for update in stream.push(raw) + stream.finish() if update.final]
    command = [sys.executable, "-m", "harken", "serve", "-m", tiny, "--port=0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = re.search(r"http\S+", process.stderr.readline())[0]
            form = dict(files={"file": audio}, data={"stream": "true"}, timeout=120)
            with (
                connect(url.replace("http", "ws") + "/v1/audio/live") as live,
                httpx.stream("POST", url + ROUTE, **form) as upload,
            ):
                live.send(raw)
                updates = [json.loads(live.recv(60))]
                process.send_signal(signal.SIGTERM)
                updates += map(json.loads, live)
                assert b"transcript.text.done" in upload.read()
            assert [u["text"] for u in updates if u["type"] == "final"] == expected and updates[-1]["type"] == "done"
            assert process.wait(60) == 0 and not process.stderr.read()
        finally:
            process.kill()


def test_one_failure_in_a_batch_stays_with_its_own_request(server, wav, speech, monkeypatch, gate):
    hear, clip = FrameListener.hear, wav(speech[:40_000])

    def fussy(self, passages):
        assert not any(passage.options.dialect for passage in passages)
        hear(self, passages)

    monkeypatch.setattr(FrameListener, "hear", fussy)
    with ThreadPoolExecutor(8) as pool:
        responses = pool.map(lambda number: post(server, clip, dialect="x" * (number % 2)), range(8))
        wait_until(lambda: len(server.scheduler._waiting) + len({p.job for b in gate.batches for p in b}) >= 8)
        gate.set()
        assert [response.status_code for response in responses] == [200, 500] * 4
    assert any(len({piece.job.options for piece in batch if piece.passages}) > 1 for batch in gate.batches)


def test_websocket_with_backlog_returns_all_final_words(server, model, speech):
    raw = (np.tile(speech, 4) * 2**15).astype("<i2").tobytes()
    stream = model.stream()
    with connect(f"ws{server.url[4:]}/v1/audio/live") as live:
        for offset in range(0, len(raw), 999_999):
            live.send(raw[offset : offset + 999_999])
        live.send("end")
        finals = [update["text"] for update in map(json.loads, live) if update["type"] == "final"]
    assert len(finals) > 1
    assert finals == [update.text for update in stream.push(raw) + stream.finish() if update.final]


def test_websocket_with_invalid_sample_rate_is_rejected(server):
    with connect(f"ws{server.url[4:]}/v1/audio/live?sample_rate=5") as live:
        assert "5 Hz" in json.loads(live.recv())["error"]["message"]


def test_websocket_after_disconnect_releases_slot(server, speech):
    with connect(f"ws{server.url[4:]}/v1/audio/live") as live:
        live.send((speech * 2**15).astype("<i2").tobytes())
        wait_until(lambda: server.streams.taken == 1)
    wait_until(lambda: server.streams.taken == 0)


@pytest.mark.slow  # It compiles the beam search.
def test_openais_lists_of_languages_and_keywords(server, gate):
    gate.set()
    keywords = ["word" + "".join("abcdefghij"[int(digit)] for digit in str(number)) for number in range(70)]
    client(server).audio.transcriptions.create(file=SAMPLE, model="any", languages=["en", "nl"], keywords=keywords)
    options = gate.batches[0][0].job.options
    assert (options.languages, list(options.hotwords)) == (("en", "nl"), keywords)
