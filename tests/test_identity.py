"""Fingerprints of models and corpora, the digest cache, and the CPU quota."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from harken import cpu_quota, file_digests
from harken.corpus import identity as corpus_identity
from harken.corpus.identity import fingerprint_corpus
from harken.models import presets
from harken.models.identity import fingerprint_model, fingerprint_network, identify_model
from harken.options import CorpusOptions
from support.media import write

RELEASED = Path(__file__).parent / "released"


@pytest.fixture
def model_directory(tmp_path):
    directory = shutil.copytree(RELEASED / "dialects-1", tmp_path / "model")
    shutil.copytree(RELEASED / "punctuation-1", directory / "punctuation")
    return directory


@pytest.mark.parametrize(
    "name",
    [
        "classifier.safetensors",
        "shared/model.safetensors",
        "shared/vocab.json",
        "shared/preprocessor_config.json",
        "shared/search.json",
        "shared/hotwords.txt",
        "shared/lm.arpa.gz",
        "experts/1-quick/adapter.safetensors",
        "punctuation/model.safetensors",
    ],
)
def test_model_fingerprint_changes_with_each_part(model_directory, name):
    before = fingerprint_model(model_directory)
    with (model_directory / name).open("ab") as file:
        file.write(b" ")
    assert fingerprint_model(model_directory) != before


def test_model_fingerprint_ignores_location_and_unrelated_files(model_directory, tmp_path):
    copy = shutil.copytree(model_directory, tmp_path / "copy", copy_function=shutil.copyfile)
    (copy / "README.md").write_text("notes")
    (copy / "dev.json").write_text("{}")
    (tmp_path / "link").symlink_to(copy)
    assert fingerprint_model(tmp_path / "link") == fingerprint_model(model_directory)


def test_adapter_fingerprint_follows_content_of_base(model_directory):
    adapter = model_directory / "experts/1-quick"
    before = fingerprint_model(adapter)
    base = (model_directory / "shared").rename(model_directory / "moved")
    config = json.loads((adapter / "config.json").read_text())
    (adapter / "config.json").write_text(json.dumps(config | {"base": "../../moved"}))
    assert fingerprint_model(adapter) == before
    (base / "model.safetensors").write_bytes(b"other")
    assert fingerprint_model(adapter) != before


@pytest.mark.parametrize("name", ["shared", "shared/model.nemo"])
@pytest.mark.parametrize("key", ["lm", "rescore_lm", "lexicon", "hotwords"])
def test_model_fingerprint_follows_file_that_search_settings_name(model_directory, name, key):
    (model_directory / "shared/model.nemo").write_bytes(b"archive")
    (model_directory / "shared/search.json").write_text(json.dumps({"format_version": 1, key: "names.csv"}))
    (model_directory / "shared/names.csv").write_text("Ada")
    before = fingerprint_model(model_directory / name)
    (model_directory / "shared/names.csv").write_text("Grace")
    assert fingerprint_model(model_directory / name) != before


def test_network_fingerprint_follows_weights_but_not_search_or_punctuation(model_directory):
    directory = model_directory / "shared"
    before = fingerprint_network(directory)
    (directory / "search.json").write_text('{"format_version": 1, "beam_size": 4}')
    (model_directory / "punctuation").rename(directory / "punctuation")
    assert fingerprint_network(directory) == before
    (directory / "model.safetensors").write_bytes(b"other")
    assert fingerprint_network(directory) != before


def write_cached_commit(cache_directory, repository, commit):
    reference_path = cache_directory / f"models--{repository.replace('/', '--')}/refs/main"
    reference_path.parent.mkdir(parents=True)
    reference_path.write_text(commit)


def test_hub_archive_identity_has_file_name_and_commit(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    write_cached_commit(tmp_path, "some/model", "a" * 40)
    assert identify_model("some/model:a.nemo").commits == {"some/model": "a" * 40}
    assert identify_model("some/model:a.nemo").digest != identify_model("some/model:b.nemo").digest


def test_auto_identity_has_commit_of_each_auto_model(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    repositories = {presets.find(name).repository for name in presets.AUTO_MODELS}
    for repository in repositories:
        write_cached_commit(tmp_path, repository, "a" * 40)
    assert identify_model("auto").commits.keys() == repositories


def test_auto_identity_tolerates_download_but_not_update(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    before_download = identify_model("auto")
    reference_path = tmp_path / "models--openai--whisper-large-v3-turbo/refs/main"
    reference_path.parent.mkdir(parents=True)
    reference_path.write_text("a" * 40)
    after_download = identify_model("auto")
    assert after_download.digest == before_download.digest
    assert after_download.has_same_commits(before_download.commits)
    reference_path.write_text("b" * 40)
    assert not identify_model("auto").has_same_commits(after_download.commits)


def test_identify_model_does_not_import_torch():
    code = "import sys, harken.models.identity as m; m.identify_model('auto'); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def write_corpus(directory, speech, text="hello", sample_offset=0):
    path = write(directory / "a.wav", speech[sample_offset:][:32_000])
    (directory / "list.jsonl").write_text(json.dumps({"audio_filepath": str(path), "text": text}))
    return fingerprint_corpus(directory / "list.jsonl", CorpusOptions())


@pytest.mark.parametrize("max_hashed_bytes", [10**9, 0], ids=["full", "sampled"])
def test_corpus_fingerprint_follows_rows_and_audio_but_not_location(tmp_path, speech, monkeypatch, max_hashed_bytes):
    monkeypatch.setattr(corpus_identity, "_MAX_FULLY_HASHED_BYTES", max_hashed_bytes)
    original = write_corpus(tmp_path / "first", speech)
    assert write_corpus(tmp_path / "second", speech) == original
    assert write_corpus(tmp_path / "first", speech, text="goodbye") != original
    assert write_corpus(tmp_path / "first", speech, sample_offset=1) != original


def test_file_digest_is_cached_until_file_changes(tmp_path, monkeypatch):
    hashed_paths = []
    hash_file = file_digests.hash_file
    monkeypatch.setattr(file_digests, "hash_file", lambda path: hashed_paths.append(path) or hash_file(path))
    monkeypatch.setattr(file_digests, "_TIMESTAMP_RESOLUTION_NS", -(10**9))
    path = tmp_path / "weights"
    path.write_bytes(bytes(100_000))
    first = file_digests.get_file_digests([path])
    assert file_digests.get_file_digests([path]) == first
    assert hashed_paths == [path]
    path.write_bytes(bytes(100_001))
    assert file_digests.get_file_digests([path]) != first


def test_file_digest_survives_corrupt_cache(tmp_path, monkeypatch):
    path = RELEASED / "model-3" / "model.safetensors"
    monkeypatch.setenv("HARKEN_CACHE", str(tmp_path))
    (tmp_path / "digests.sqlite").write_bytes(b"not a database" * 100)
    assert file_digests.get_file_digests([path]) == [file_digests.hash_file(path)]


@pytest.mark.parametrize(
    ("membership", "contents_by_name", "expected_count"),
    [
        ("0::/", {"cpu.max": "200000 100000"}, 2),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/pod/app", {"pod/cpu.max": "350000 100000", "pod/app/cpu.max": "max 100000"}, 4),
        ("3:cpu,cpuacct:/docker/1", {"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"}, 3),
        ("3:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
        ("", {}, 64),
    ],
)
def test_available_cpu_count_obeys_cgroup_quota(tmp_path, monkeypatch, membership, contents_by_name, expected_count):
    for name, content in (contents_by_name | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(cpu_quota, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(cpu_quota, "_MEMBERSHIP_PATH", tmp_path / "membership")
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    assert cpu_quota.get_available_cpu_count() == expected_count
