"""The server's responses, WebSocket, timeouts and origin checks, with a scripted model."""

import io
import json
import logging
import math
import socket
import time
from dataclasses import replace

import av
import httpx
import numpy as np
import openai
import pytest
from openai.types.audio import Transcription, TranscriptionTextDoneEvent
from websockets.exceptions import ConnectionClosedError, InvalidStatus
from websockets.sync.client import connect

import harken
from harken.options import ServeOptions
from harken.server import connections, live
from support.media import SAMPLE, silence, write
from support.serving import StubModel, build_words, serve_stub, transcode_sample, wait_until

ROUTE = "/v1/audio/transcriptions"
TRUNCATED_AUDIO = SAMPLE.read_bytes()[: SAMPLE.stat().st_size // 2]
TIMEOUT_SECONDS = 0.3
ORIGIN = "app://obsidian.md"


@pytest.fixture
def model():
    return StubModel("Hello there. ~Next one.")


@pytest.fixture
def server(model):
    with serve_stub(model) as service:
        yield service


@pytest.fixture
def api(server):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0) as client:
        yield client


@pytest.fixture
def short_timeouts(monkeypatch):
    monkeypatch.setattr(connections, "HEADER_TIMEOUT_SECONDS", TIMEOUT_SECONDS)
    monkeypatch.setattr(connections, "BODY_IDLE_TIMEOUT_SECONDS", TIMEOUT_SECONDS)


def send_request(service, method, path, **options):
    return httpx.request(method, service.url + path, timeout=60, trust_env=False, verify=False, **options)


def post_audio(service, audio=None, name="a.flac", path=ROUTE, headers=None, **fields):
    files = {"file": (name, audio or SAMPLE.read_bytes())}
    return send_request(service, "POST", path, files=files, data=fields, headers=headers)


def parse_last_object(response):
    """Return a JSON response, or the last event of a streamed one."""
    return json.loads(response.text.strip().rpartition("\n\n")[2].removeprefix("data: "))


def connect_live(service, **options):
    return connect(f"ws{service.url.removeprefix('http')}/v1/audio/live", proxy=None, **options)


def connect_tcp(service):
    return socket.create_connection(("127.0.0.1", httpx.URL(service.url).port), timeout=30)


def read_until_closed(connection):
    return b"".join(iter(lambda: connection.recv(2**16), b""))


# Warnings, models and confidence

STRUCTURED_REQUESTS = [
    {"response_format": "json"},
    {"response_format": "verbose_json"},
    {"stream": "true"},
    {"stream": "true", "timestamp_granularities": "word"},
]


@pytest.mark.parametrize("fields", STRUCTURED_REQUESTS)
def test_structured_response_always_has_warnings_and_models(server, fields):
    intact = parse_last_object(post_audio(server, **fields))
    assert intact["warnings"] == []
    assert intact["models"] == ["stub-model"]
    truncated = parse_last_object(post_audio(server, TRUNCATED_AUDIO, **fields))
    assert any(" s" in warning for warning in truncated["warnings"])


@pytest.mark.parametrize("format", ["text", "srt", "vtt"])
def test_text_response_has_warnings_in_header_and_log(server, model, format, caplog):
    assert "harken-warnings" not in post_audio(server, response_format=format).headers
    model.warnings = ("เสียงขาด\r\nSet-Cookie: a=b\x7f",)
    with caplog.at_level(logging.WARNING, "harken"):
        response = post_audio(server, name="talk.flac", response_format=format)
    assert json.loads(response.headers["harken-warnings"]) == list(model.warnings)
    assert json.loads(response.headers["harken-models"]) == ["stub-model"]
    assert "set-cookie" not in response.headers
    assert "'talk.flac': เสียงขาด" in caplog.text


def test_warnings_header_with_many_warnings_stays_small(server, model):
    model.warnings = tuple(f"warning {index} {'x' * 500}" for index in range(100))
    header = post_audio(server, response_format="srt").headers["harken-warnings"]
    *shown, summary = json.loads(header)
    assert len(header) < 2000
    assert shown[0].startswith("warning 0 ")
    assert summary.startswith(f"and {100 - len(shown)} more")


def test_segments_report_decoding_temperature_not_requested_one(api, model):
    words = model.passages[0]
    words[2:] = [replace(word, no_speech_probability=0.25, temperature=0.4) for word in words[2:]]
    result = api.audio.transcriptions.create(file=SAMPLE, model="x", response_format="verbose_json", temperature=0.9)
    assert [segment.no_speech_prob for segment in result.segments] == [0, 0.25]
    assert [segment.temperature for segment in result.segments] == [0, 0.4]
    assert result.warnings == ["temperature=0.9 was ignored; decoding starts at temperature 0"]


def test_temperature_zero_gives_no_warning(server):
    assert post_audio(server, temperature="0.0").json()["warnings"] == []


@pytest.mark.parametrize("path", [ROUTE, "/v1/playback"])
def test_error_for_upload_spooled_to_disk_names_client_file(server, path):
    response = post_audio(server, b"no audio " * 300_000, name="สัมภาษณ์ 1.mp3", path=path)
    assert response.status_code == 400
    assert response.json()["error"]["message"].startswith("สัมภาษณ์ 1.mp3: is not audio")


# OpenAI's fields


def test_segment_texts_concatenate_with_spaces(api):
    result = api.audio.transcriptions.create(file=SAMPLE, model="x", response_format="verbose_json")
    assert [segment.text for segment in result.segments] == [" Hello there.", " Next one."]


def test_segment_texts_in_unspaced_script_concatenate_without_spaces(api, model):
    model.passages = [build_words("你好。|再见。")]
    result = api.audio.transcriptions.create(file=SAMPLE, model="x", response_format="verbose_json")
    assert result.segments[1].text == "再见。"


@pytest.mark.parametrize(("language", "expected"), [("th", ["th"]), (None, [])])
def test_response_lists_languages(api, model, language, expected):
    model.language = language
    result = api.audio.transcriptions.create(file=SAMPLE, model="gpt-transcribe")
    *_, done = api.audio.transcriptions.create(file=SAMPLE, model="gpt-transcribe", stream=True)
    assert [item.code for item in result.languages] == expected
    assert [item.code for item in done.languages] == expected
    assert result.logprobs is None


def test_include_logprobs_returns_one_entry_per_word(api):
    result = api.audio.transcriptions.create(file=SAMPLE, model="x", include=["logprobs"])
    delta, done = api.audio.transcriptions.create(file=SAMPLE, model="x", include=["logprobs"], stream=True)
    Transcription.model_validate(result.model_dump())
    TranscriptionTextDoneEvent.model_validate(done.model_dump())
    for entries in (result.logprobs, delta.logprobs, done.logprobs):
        assert [entry.token for entry in entries] == ["Hello", " there.", " Next", " one."]
        assert [math.exp(entry.logprob) for entry in entries] == pytest.approx([0.9, 0.9, 0.3, 0.9])
        assert bytes(map(int, entries[1].bytes)) == b" there."


def test_keyword_with_comma_stays_one_hotword(api, model):
    api.audio.transcriptions.create(
        file=SAMPLE, model="x", keywords=["1,000 Guineas", " "], extra_body={"hotwords": "Ascot, Epsom Downs"}
    )
    assert model.submitted_options[0].hotwords == ("Ascot", "Epsom Downs", "1,000 Guineas")


def test_hotwords_field_with_path_is_not_read_as_file(server, model, tmp_path):
    (path := tmp_path / "words.txt").write_text("abc\n")
    post_audio(server, hotwords=str(path))
    assert model.submitted_options[0].hotwords == (str(path),)
    assert model.submitted_options[0].files == []


@pytest.mark.parametrize("name", ["stub-model", "whisper-1", "gpt-4o-mini-transcribe"])
def test_retrieve_model_by_own_or_openai_name_returns_served_model(api, name):
    assert api.models.retrieve(name).id == "stub-model"
    assert [item.id for item in api.models.list()] == ["stub-model"]


@pytest.mark.parametrize("name", ["gpt-4o", "openai/whisper-tiny"])
def test_retrieve_model_by_unknown_name_is_not_found(api, name):
    with pytest.raises(openai.NotFoundError) as raised:
        api.models.retrieve(name)
    assert raised.value.code == "model_not_found"


# Playback


@pytest.mark.parametrize(("name", "codec"), [("a.wma", "wmav2"), ("a.aiff", "pcm_s16be"), ("a.m4a", "alac")])
def test_playback_returns_flac_with_same_duration(server, speech, tmp_path, name, codec):
    response = post_audio(server, transcode_sample(tmp_path / name, codec).read_bytes(), path="/v1/playback")
    with av.open(io.BytesIO(response.content)) as container:
        assert container.format.name == "flac"
        assert container.duration / av.time_base == pytest.approx(len(speech) / 16000, abs=0.1)
        samples = np.concatenate([frame.to_ndarray()[0] for frame in container.decode(audio=0)]) / 2**15
    assert samples.std() == pytest.approx(speech.std(), rel=0.05)


def test_playback_beyond_max_hours_is_rejected(model, tmp_path):
    with serve_stub(model, max_hours=1 / 3600) as service:
        audio = write(tmp_path / "a.wav", silence(3)).read_bytes()
        assert post_audio(service, audio, path="/v1/playback").status_code == 413


# Live speech


@pytest.mark.parametrize("end_message", ["end", ""])
def test_websocket_ends_at_text_message_but_not_at_empty_binary_one(server, model, end_message):
    with connect_live(server) as client:
        for message in (b"", bytes(3200), b"", bytes(3200), end_message):
            client.send(message)
        assert [json.loads(message)["type"] for message in client] == ["done"]
    assert model.live_byte_count == 6400


def test_websocket_updates_have_warnings_and_models(server, model):
    model.add_update("One.", warnings=("the input is clipped",))
    model.add_update("Two.")
    with connect_live(server) as client:
        client.send("end")
        messages = [json.loads(message) for message in client]
    assert [message["type"] for message in messages] == ["final", "final", "done"]
    assert [message["warnings"] for message in messages] == [["the input is clipped"], [], ["the input is clipped"]]
    assert [message["models"] for message in messages] == [["stub-model"]] * 3


def test_websocket_after_idle_timeout_ends_with_warning(server, monkeypatch):
    monkeypatch.setattr(live, "IDLE_TIMEOUT_SECONDS", TIMEOUT_SECONDS)
    with connect_live(server) as client:
        done = json.loads(client.recv(30))
    assert done["type"] == "done"
    assert done["warnings"] == [f"the stream was ended after {TIMEOUT_SECONDS} s without a message"]


def test_websocket_beyond_max_streams_is_closed_until_slot_is_free(model):
    with serve_stub(model, max_streams=2) as service:
        with connect_live(service), connect_live(service), connect_live(service) as rejected:
            assert json.loads(rejected.recv(30))["error"]["type"] == "server_error"
            with pytest.raises(ConnectionClosedError, match="1013"):
                rejected.recv(30)
            assert service.streams.taken == 2
        wait_until(lambda: service.streams.taken == 0)
        with connect_live(service) as accepted:
            accepted.send("end")
            assert json.loads(accepted.recv(30))["type"] == "done"


# Stalled connections

HEALTH_REQUEST = b"GET /health HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n"


@pytest.mark.usefixtures("short_timeouts")
@pytest.mark.parametrize("data", [b"", HEALTH_REQUEST[:-2]], ids=["no bytes", "partial headers"])
def test_connection_stalled_before_end_of_headers_is_closed(server, data):
    with connect_tcp(server) as connection:
        connection.sendall(data)
        assert read_until_closed(connection) == b""


@pytest.mark.usefixtures("short_timeouts")
def test_connection_stalled_in_second_request_is_closed(server):
    with connect_tcp(server) as connection:
        connection.sendall(HEALTH_REQUEST)
        assert connection.recv(2**16).startswith(b"HTTP/1.1 200")
        connection.sendall(HEALTH_REQUEST[:-2])
        assert b"HTTP" not in read_until_closed(connection)


@pytest.mark.usefixtures("short_timeouts")
def test_connection_with_trickling_headers_is_closed(server):
    def send_slowly(connection):
        connection.sendall(HEALTH_REQUEST[:-2] + b"X-Slow: ")
        for _ in range(300):
            connection.sendall(b"x")
            time.sleep(TIMEOUT_SECONDS / 10)

    with connect_tcp(server) as connection, pytest.raises(ConnectionError):
        send_slowly(connection)


@pytest.mark.usefixtures("short_timeouts")
@pytest.mark.parametrize(("path", "status"), [(ROUTE, 408), ("/v1/render", 408), ("/missing", 404)])
def test_connection_stalled_in_body_is_closed(server, path, status):
    headers = "Host: 127.0.0.1\r\nContent-Type: multipart/form-data; boundary=x\r\nContent-Length: 999\r\n"
    with connect_tcp(server) as connection:
        connection.sendall(f"POST {path} HTTP/1.1\r\n{headers}\r\n-".encode())
        assert connection.recv(2**16).startswith(f"HTTP/1.1 {status}".encode())
        if status == 404:
            connection.sendall(b"-")  # This cancels uvicorn's own keep-alive timer.
        read_until_closed(connection)
    wait_until(lambda: server.uploads.taken == 0)


def test_slow_transcription_and_websocket_outlast_header_timeout(server, model, monkeypatch):
    monkeypatch.setattr(connections, "HEADER_TIMEOUT_SECONDS", 1)
    model.resume.clear()
    form = {"files": {"file": SAMPLE.read_bytes()}, "data": {"stream": "true"}, "trust_env": False}
    with connect_live(server) as client, httpx.stream("POST", server.url + ROUTE, **form) as response:
        time.sleep(1.3)
        model.resume.set()
        client.send("end")
        assert json.loads(client.recv(30))["type"] == "done"
        assert b"transcript.text.done" in response.read()


# Origins


@pytest.mark.parametrize(
    ("site", "status"), [("cross-site", 403), ("same-site", 403), ("same-origin", 200), ("none", 200)]
)
def test_request_without_origin_is_checked_by_sec_fetch_site(server, site, status):
    assert send_request(server, "GET", "/v1/models", headers={"sec-fetch-site": site}).status_code == status


def test_page_opens_from_link_on_other_site(server):
    assert send_request(server, "GET", "/", headers={"sec-fetch-site": "cross-site"}).status_code == 200


def test_preflight_needs_allowed_origin_and_no_key(server, model):
    def send_preflight(service, origin):
        headers = {"access-control-request-method": "POST", "access-control-request-headers": "authorization,x-a"}
        return send_request(service, "OPTIONS", ROUTE, headers=headers | {"origin": origin})

    with serve_stub(model, api_key="secret", allow_origin=[ORIGIN]) as service:
        allowed = send_preflight(service, ORIGIN)
        assert "access-control-allow-origin" not in send_preflight(service, f"{ORIGIN}.example").headers
    assert allowed.status_code == 200
    assert allowed.headers["access-control-allow-origin"] == ORIGIN
    assert "authorization" in allowed.headers["access-control-allow-headers"]
    assert send_preflight(server, ORIGIN).status_code == 403


def test_request_from_allowed_origin_still_needs_key(model):
    key = {"authorization": "Bearer secret"}
    headers = {"origin": ORIGIN, "sec-fetch-site": "cross-site"}
    with serve_stub(model, api_key="secret", allow_origin=[ORIGIN]) as service:
        accepted = post_audio(service, headers=headers | key)
        unauthorized = post_audio(service, headers=headers)
        assert post_audio(service, headers=key | {"origin": "http://localhost:3000"}).status_code == 403
    assert accepted.status_code == 200
    assert "Harken-Warnings" in accepted.headers["access-control-expose-headers"]
    assert unauthorized.status_code == 401
    assert unauthorized.headers["access-control-allow-origin"] == ORIGIN


def test_websocket_accepts_only_allowed_origin(model):
    with serve_stub(model, allow_origin=ORIGIN) as service:
        with connect_live(service, origin=ORIGIN) as client:
            client.send("end")
            assert json.loads(client.recv(30))["type"] == "done"
        with pytest.raises(InvalidStatus, match="403"):
            connect_live(service, origin="http://localhost:3000")


def test_allow_origin_as_typed_is_normalized():
    options = ServeOptions(allow_origin=["HTTP://Localhost:3000/", "https://a.example:443, http://[::1]:81"])
    assert options.allow_origin == ("http://localhost:3000", "https://a.example", "http://[::1]:81")


@pytest.mark.parametrize("origin", ["*", "null", "localhost:3000", "https://*.example", "https://a.example/app"])
def test_allow_origin_that_is_not_one_origin_is_rejected(origin):
    with pytest.raises(harken.UsageError, match="--allow-origin takes scheme://host"):
        ServeOptions(allow_origin=[origin])
