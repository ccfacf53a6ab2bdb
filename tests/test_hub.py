"""Downloads, from a mock of the Hugging Face Hub."""

import shutil
import threading

import huggingface_hub
import pytest
from huggingface_hub import constants
from test_nemo import archive

import harken
from harken.models import hub as hub_client
from harken.models.loading import open_checkpoint
from harken.options import TranscribeOptions
from harken.training.pretrained import open_pretrained
from support.checkpoints import KENLM_BINARY, THAI_ARPA, add_language_model, edit_json
from support.hub import MODEL_ID, MockHub
from support.tiny import make_checkpoint


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with MockHub() as server:
        endpoint = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub-cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", endpoint)
        huggingface_hub.close_session()
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()
        huggingface_hub.close_session()


@pytest.fixture
def thai_whisper(tmp_path):
    directory = make_checkpoint("whisper", tmp_path / "whisper")
    edit_json(directory / "generation_config.json", language="thai", is_multilingual=True)
    (directory / "tokenizer_config.json").write_text("{}")
    return directory


def cache_without_generation_config(directory):
    """As another program that shares the cache does."""
    for path in directory.iterdir():
        if path.name != "generation_config.json":
            huggingface_hub.hf_hub_download(MODEL_ID, path.name)


def test_open_pretrained_after_new_commit_fetches_from_cached_commit(hub, thai_whisper, monkeypatch):
    first_commit = hub.publish(thai_whisper)
    snapshot = open_checkpoint(MODEL_ID).files[0].parent
    assert not (snapshot / "tokenizer_config.json").exists()
    hub.publish(thai_whisper)
    open_pretrained(MODEL_ID)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert open_checkpoint(MODEL_ID).files[0].parent.name == first_commit
    assert (snapshot / "tokenizer_config.json").exists()


def test_fetch_partly_cached_model_gets_optional_files_once(hub, thai_whisper):
    hub.publish(thai_whisper)
    cache_without_generation_config(thai_whisper)
    hub.requests.clear()
    assert open_checkpoint(MODEL_ID).conventions.language == "th"
    assert hub.list_downloads() == ["generation_config.json"]
    hub.requests.clear()
    assert open_checkpoint(MODEL_ID).conventions.language == "th"
    assert hub.requests == []


def test_fetch_partly_cached_model_offline_warns(hub, thai_whisper, monkeypatch, caplog):
    hub.publish(thai_whisper)
    cache_without_generation_config(thai_whisper)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    open_checkpoint(MODEL_ID)
    assert "generation_config.json is not cached" in caplog.text


def test_fetch_revision_selects_its_commit(hub, tiny, thai_whisper):
    main_commit, tagged_commit = hub.publish(tiny), hub.publish(thai_whisper, "v2")
    names = {MODEL_ID: main_commit, f"{MODEL_ID}@v2": tagged_commit, f"{MODEL_ID}@{tagged_commit}": tagged_commit}
    assert {name: open_checkpoint(name).files[0].parent.name for name in names} == names
    hub.requests.clear()
    assert open_checkpoint(f"{MODEL_ID}@v2").conventions.language == "th"
    assert hub.requests == []


@pytest.mark.parametrize(
    ("name", "message"),
    [(f"{MODEL_ID}@v9", "no such branch, tag or commit"), ("other/model", "no model that you can access")],
)
def test_fetch_unknown_name_reports_cause(hub, tiny, name, message):
    hub.publish(tiny)
    with pytest.raises(harken.ModelError, match=message):
        open_checkpoint(name)


def test_fetch_gated_model_explains_how_to_get_access(hub, tiny):
    hub.publish(tiny)
    hub.is_gated = True
    with pytest.raises(harken.ModelError, match=r"gated; accept its terms at .*some/model.*hf auth login.*HF_TOKEN"):
        open_checkpoint(MODEL_ID)


def test_open_unsupported_setting_downloads_no_weights(hub, thai_whisper):
    edit_json(thai_whisper / "config.json", activation_function="relu")
    hub.publish(thai_whisper)
    with pytest.raises(harken.ModelError, match="activation_function: relu"):
        open_checkpoint(MODEL_ID)
    assert hub.list_downloads() == ["config.json"]


def test_open_unsupported_archive_is_not_downloaded(hub, tiny, tmp_path, monkeypatch):
    (repository := tmp_path / "repository").mkdir()
    path = archive(repository / "a.nemo", tiny, "ctc", causal_downsampling=True)
    monkeypatch.setattr("harken.models.nemo._CONFIG_SEARCH_BYTES", path.stat().st_size // 10)
    hub.publish(repository)
    with pytest.raises(harken.ModelError, match="causal_downsampling: True"):
        open_checkpoint(MODEL_ID)
    assert hub.list_downloads() == []


def test_open_several_archives_needs_a_name_and_downloads_only_that(hub, tiny, tmp_path):
    (repository := tmp_path / "repository").mkdir()
    shutil.copy(archive(repository / "a.nemo", tiny, "ctc"), repository / "b.nemo")
    hub.publish(repository)
    with pytest.raises(harken.ModelError, match=r"several archives .* -m some/model:[ab]\.nemo"):
        open_checkpoint(MODEL_ID)
    assert open_checkpoint(f"{MODEL_ID}:b.nemo").files[0].name == "b.nemo"
    assert hub.list_downloads() == ["b.nemo"]


def test_published_arpa_model_is_downloaded_when_a_search_needs_it(hub, tmp_path):
    hub.publish(add_language_model(make_checkpoint("wav2vec2", tmp_path / "m"), "3gram.arpa", THAI_ARPA.encode()))
    recognizer = harken.load(MODEL_ID, precision="fp32")
    assert "language_model/3gram.arpa" in hub_client.list_files(MODEL_ID)
    settings = recognizer.prepare(TranscribeOptions()).plan(TranscribeOptions()).settings
    assert (settings.search, settings.lm_scale, settings.word_bonus) == ("beam", 0.6, 1.25)
    assert settings.lm.endswith("3gram.arpa")


def test_published_kenlm_binary_is_reported_and_not_downloaded(hub, tmp_path, caplog):
    hub.publish(add_language_model(make_checkpoint("wav2vec2", tmp_path / "m"), "5gram.bin", KENLM_BINARY))
    harken.load(MODEL_ID, precision="fp32").prepare(TranscribeOptions())
    assert caplog.text.count("its language model is not used, because language_model/5gram.bin is a KenLM binary") == 1
    assert "language_model/5gram.bin" not in hub.list_downloads()
