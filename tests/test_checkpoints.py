"""A checkpoint reader implements or rejects each tensor and each setting."""

import json
import os
import shutil
import stat
from dataclasses import fields
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file
from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

import harken
from harken.languages import language_code, language_name
from harken.models import parakeet
from harken.models.loading import open_checkpoint
from harken.models.punctuator import Punctuator
from harken.options import TranscribeOptions
from support.checkpoints import THAI_ARPA, add_language_model, edit_json, edit_tensors, load_network
from support.tiny import make_checkpoint, oracle

RELEASED = Path(__file__).with_name("released")
ENGLISH, THAI, TRANSLATE, TRANSCRIBE = range(258, 262)  # Tokens of the tiny Whisper.
ADAPTER = "experts/1-quick"


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    directory = tmp_path_factory.mktemp("checkpoints")
    for family in ("ctc", "tdt", "wav2vec2", "whisper"):
        make_checkpoint(family, directory / family)
    edit_json(directory / "whisper/generation_config.json", is_multilingual=True)
    return shutil.copytree(RELEASED, directory, dirs_exist_ok=True)


@pytest.fixture
def copy_model(originals, tmp_path):
    return lambda name: shutil.copytree(originals / name, tmp_path / name)


@pytest.mark.parametrize(
    ("family", "name"),
    [
        ("ctc", "prompt_kernel.0.weight"),
        ("ctc", "encoder.layers.0.self_attn.k_proj.lora_A.weight"),
        ("tdt", "encoder.layers.1.self_attn.bias_v_global"),
        ("wav2vec2", "wav2vec2.encoder.layers.0.attention.v_proj.weight_scale"),
        ("wav2vec2", "wav2vec2.adapter.layers.0.conv.weight_g"),
        ("whisper", "model.decoder.layers.0.encoder_attn.k_proj.lora_B.weight"),
        ("whisper", "medusa_heads.0.weight"),
        ("model-3", "encoder.gate"),
    ],
)
def test_load_unknown_tensor_is_rejected_by_stored_name(copy_model, family, name):
    directory = copy_model(family)
    edit_tensors(min(directory.glob("*.safetensors")), {name: torch.ones(3)})
    with pytest.raises(harken.ModelError, match=f"it has the tensor {name}, which belongs to no supported layer"):
        load_network(directory)


def test_load_missing_key_projection_is_rejected(copy_model):
    directory, name = copy_model("ctc"), "encoder.layers.0.self_attn.k_proj.weight"
    edit_tensors(directory / "model.safetensors", {name: None})
    with pytest.raises(harken.ModelError, match=f"the weights lack {name}"):
        load_network(directory)


def test_load_integer_weights_are_rejected(copy_model):
    path = copy_model("wav2vec2") / "model.safetensors"
    edit_tensors(path, {"lm_head.weight": load_file(path)["lm_head.weight"].to(torch.int8)})
    with pytest.raises(harken.ModelError, match=r"lm_head\.weight is torch\.int8"):
        load_network(path.parent)


def test_load_wav2vec2_pretraining_tensors_have_no_effect(copy_model, originals):
    directory = copy_model("wav2vec2")
    edit_tensors(
        directory / "model.safetensors", {"quantizer.codevectors": torch.ones(2), "project_q.bias": torch.ones(2)}
    )
    torch.testing.assert_close(load_network(directory).state_dict(), load_network(originals / "wav2vec2").state_dict())


@pytest.mark.parametrize(
    ("family", "file_name", "key", "value"),
    [
        ("tdt", "config.json", "hidden_act", "tanh"),
        ("ctc", "config.json", "quantization_config", {"bits": 4}),
        ("ctc", "preprocessor_config.json", "feature_size", 64),
        ("whisper", "config.json", "scale_embedding", True),
        ("whisper", "config.json", "auto_map", {"AutoModel": "own.Model"}),
        ("whisper", "preprocessor_config.json", "hop_length", 320),
        ("whisper", "generation_config.json", "language", "klingon"),
        ("whisper", "generation_config.json", "task", "summarize"),
        ("wav2vec2", "config.json", "add_adapter", True),
        ("wav2vec2", "config.json", "feat_extract_norm", "batch"),
        ("wav2vec2", "tokenizer_config.json", "tokenizer_class", "BertTokenizer"),
        ("model-3", "config.json", "prompts", 128),
        ("dialects-1", "config.json", "temperature", 2),
        ("dialects-1", f"{ADAPTER}/config.json", "alpha", 32),
    ],
)
def test_load_unsupported_setting_is_rejected_by_name(copy_model, family, file_name, key, value):
    path = copy_model(family) / file_name
    edit_json(path, **{key: value})
    with pytest.raises(harken.ModelError, match=f"has {key}: "):
        harken.load(path.parent, precision="fp32")


@pytest.mark.parametrize(
    ("family", "section", "key", "value"),
    [
        ("ctc", "encoder_config", "subsampler_hidden_act", "silu"),
        ("ctc", "encoder_config", "subsampling_conv_stride", 4),
        ("ctc", "encoder_config", "sliding_window", 64),
        ("model-3", "encoder", "features", "mfcc"),
        ("model-3", "head", "temperature", 2),
    ],
)
def test_open_unsupported_nested_setting_is_rejected_by_name(copy_model, family, section, key, value):
    path = copy_model(family) / "config.json"
    edit_json(path, **{section: json.loads(path.read_text())[section] | {key: value}})
    with pytest.raises(harken.ModelError, match=f"its {section} has {key}: {value}"):
        open_checkpoint(str(path.parent))


def test_parakeet_reader_knows_every_encoder_setting_of_transformers():
    assert {field.name for field in fields(transformers.ParakeetEncoderConfig)} <= parakeet._ENCODER_KEYS


def test_open_byte_level_tokenizer_for_parakeet_is_rejected(copy_model):
    directory = copy_model("ctc")
    edit_json(directory / "tokenizer.json", decoder={"type": "ByteLevel"})
    with pytest.raises(harken.ModelError, match="has a ByteLevel decoder"):
        open_checkpoint(str(directory))


def test_open_ctc_head_of_a_plain_transducer_is_rejected(originals):
    with pytest.raises(harken.UsageError, match="has no CTC head"):
        harken.load(originals / "tdt", head="ctc")


@pytest.mark.parametrize("name", ["encoder.norm.weight", "head.output.adapter.down", "head.output.adapter.magnitude"])
def test_adapter_unknown_tensor_is_rejected_by_name(copy_model, tmp_path, name):
    directory = copy_model("dialects-1") / ADAPTER
    edit_tensors(directory / "adapter.safetensors", {name: torch.ones(3)})
    with pytest.raises(harken.ModelError, match=f"it has the tensor {name}"):
        harken.load(directory, precision="fp32")
    with pytest.raises(harken.ModelError, match=f"it has the tensor {name}"):
        harken.export(directory, tmp_path / "exported")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"crf.transitions": torch.ones(4, 4)}, "the tensor crf.transitions"),
        ({"classifier.bias": None}, "lack classifier"),
    ],
)
def test_punctuator_unknown_or_missing_tensor_is_rejected(copy_model, changes, message):
    directory = copy_model("punctuation-1")
    edit_tensors(directory / "model.safetensors", changes)
    with pytest.raises(harken.ModelError, match=message):
        Punctuator(str(directory))


def test_punctuator_save_uses_umask_and_no_local_path(originals, tmp_path):
    (reference := tmp_path / "reference").touch()
    Punctuator(str(originals / "punctuation-1")).save(tmp_path / "saved", {})
    paths = list((tmp_path / "saved").iterdir())
    assert {stat.S_IMODE(path.stat().st_mode) for path in paths} == {stat.S_IMODE(reference.stat().st_mode)}
    assert [path for path in paths if os.fsencode(originals) in path.read_bytes()] == []


@pytest.mark.parametrize(
    ("model", "file_name"),
    [
        ("model-3", "config.json"),
        ("model-2", "search.json"),
        ("dialects-1", "config.json"),
        ("dialects-1", f"{ADAPTER}/config.json"),
    ],
)
def test_load_newer_format_version_advises_upgrade(copy_model, model, file_name):
    path = copy_model(model) / file_name
    edit_json(path, format_version=99, future_setting=1)
    with pytest.raises(harken.ModelError, match=r"later harken \(format_version 99.*upgrade"):
        harken.load(path.parent, precision="fp32")


def test_punctuator_newer_format_version_advises_upgrade(copy_model):
    directory = copy_model("punctuation-1")
    edit_json(directory / "config.json", punctuation_format_version=99)
    with pytest.raises(harken.ModelError, match=r"later harken .*upgrade"):
        Punctuator(str(directory))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"config.json": '{"suppress_ids": [1]}', "model.bin": ""}, "CTranslate2"),
        ({"config.json": '{"n_audio_ctx": 1500}', "weights.npz": ""}, "MLX"),
        ({"config.json": '{"model_type": "whisper", "n_audio_ctx": 1500}', "weights.safetensors": ""}, "MLX"),
        ({"exp/pretrained.pt": "", "data/lang_bpe_500/tokens.txt": ""}, "icefall"),
        ({"adapter_config.json": "{}", "adapter_model.safetensors": ""}, "PEFT adapter"),
    ],
)
def test_open_foreign_directory_names_its_format(tmp_path, files, message):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    with pytest.raises(harken.ModelError, match=f"is an? {message}.*not supported"):
        open_checkpoint(str(tmp_path))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"model": {"encoder.weight": torch.ones(2)}}, "PyTorch checkpoint .* icefall"),
        ({"dims": {"n_audio_ctx": 1500}, "model_state_dict": {}}, "openai-whisper checkpoint"),
    ],
)
def test_open_pytorch_file_names_its_format(tmp_path, content, message):
    torch.save(content, tmp_path / "pretrained.pt")
    with pytest.raises(harken.ModelError, match=rf"pretrained\.pt: is an? {message}.*not supported"):
        open_checkpoint(str(tmp_path / "pretrained.pt"))


@pytest.mark.parametrize(
    ("forced_in_config", "generation", "expected"),
    [
        ([[1, THAI], [2, TRANSCRIBE]], {}, ("th", "transcribe")),
        ([[1, ENGLISH], [2, TRANSCRIBE]], {"forced_decoder_ids": [[1, None], [2, TRANSCRIBE]]}, (None, "transcribe")),
        ([[1, ENGLISH], [2, TRANSCRIBE]], {"forced_decoder_ids": None}, (None, "transcribe")),
        ([[1, ENGLISH], [2, TRANSLATE]], {"language": "<|th|>"}, ("th", "transcribe")),
        ([[1, THAI], [2, TRANSLATE]], {}, ("th", "translate")),
        (None, {"language": "Thai", "task": "translate"}, ("th", "translate")),
    ],
)
def test_whisper_tuned_language_and_task_are_read(copy_model, forced_in_config, generation, expected):
    directory = copy_model("whisper")
    edit_json(directory / "config.json", forced_decoder_ids=forced_in_config)
    edit_json(directory / "generation_config.json", **generation)
    conventions = open_checkpoint(str(directory)).conventions
    assert (conventions.language, conventions.task) == expected


def test_whisper_stored_translate_task_is_in_the_decoder_prefix(copy_model, speech, monkeypatch):
    directory = copy_model("whisper")
    edit_json(directory / "generation_config.json", language="th", task="translate")
    prefixes = []

    def record_queries(head, memory, queries):
        prefixes.extend(query.prefix for query in queries)
        raise harken.ModelError("recorded")

    monkeypatch.setattr("harken.recognize.whisper_listener.search", record_queries)
    with pytest.raises(harken.ModelError, match="recorded"):
        harken.transcribe(speech[:32_000], model=directory, precision="fp32")
    assert prefixes[0][1:3] == [THAI, TRANSLATE]


def test_whisper_generate_settings_are_reported(copy_model, caplog):
    directory = copy_model("whisper")
    edit_json(directory / "generation_config.json", repetition_penalty=1.2, num_beams=1)
    open_checkpoint(str(directory))
    assert "sets repetition_penalty for the search of transformers" in caplog.text


def test_language_code_knows_every_name_of_transformers():
    expected = {name: "jv" if code == "jw" else code for name, code in TO_LANGUAGE_CODE.items()}
    assert {name: language_code(name) for name in expected} == expected


@pytest.mark.parametrize(
    ("given", "code", "name"),
    [
        ("ita", "it", "italian"),
        ("JPN", "ja", "japanese"),
        ("ger", "de", "german"),
        ("arb_Arab", "ar", "arabic"),
        ("myanmar", "my", "burmese"),
        ("iba", "iba", "iba"),
    ],
)
def test_language_code_maps_iso_639_codes(given, code, name):
    assert language_code(given) == code
    assert language_name(code) == name


@pytest.mark.parametrize("blank", [0, 1])
def test_wav2vec2_in_fairseq_order_takes_the_blank_that_wins_on_silence(copy_model, blank):
    directory = copy_model("wav2vec2")
    pieces = list(json.loads((directory / "vocab.json").read_text()))
    vocabulary = {piece: token for token, piece in enumerate(["<s>", "<pad>", *pieces[:-2]])}
    (directory / "vocab.json").write_text(json.dumps(vocabulary))
    (directory / "added_tokens.json").unlink(missing_ok=True)
    edit_json(directory / "tokenizer_config.json", pad_token="<pad>")
    edit_json(directory / "config.json", pad_token_id=1)
    bias = load_file(directory / "model.safetensors")["lm_head.bias"].index_fill(0, torch.tensor(blank), 20)
    edit_tensors(directory / "model.safetensors", {"lm_head.bias": bias})
    assert load_network(directory).head.blank == blank


def test_wav2vec2_phoneme_model_reads_as_in_transformers(copy_model, speech):
    directory, clip = copy_model("wav2vec2"), speech[:32_000]
    phones = "| h ə l oʊ tʃ aɪ ɛ n m s z t d k ɡ p b f v θ ð ʃ ŋ iː uː ɑː ɹ w j".split()
    size = json.loads((directory / "config.json").read_text())["vocab_size"]
    (directory / "vocab.json").write_text(
        json.dumps({p: i for i, p in enumerate([*phones[: size - 2], "<unk>", "<pad>"])})
    )
    (directory / "added_tokens.json").unlink(missing_ok=True)
    tokenizer = transformers.Wav2Vec2PhonemeCTCTokenizer(
        directory / "vocab.json", do_phonemize=False, word_delimiter_token="|"
    )
    tokenizer.save_pretrained(directory)
    ((_, ids, logits),) = oracle(directory, [clip])
    expected = tokenizer.decode(logits.argmax(1)).replace("<unk>", "").split()
    assert len(expected) > 10
    assert [word.text for word in open_checkpoint(str(directory)).tokenizer.words(ids)] == expected


def test_wav2vec2_language_model_decodes_as_the_same_options(copy_model, originals, speech):
    directory, clip = add_language_model(copy_model("wav2vec2"), "2gram.arpa", THAI_ARPA.encode()), speech[:32_000]
    options = {"lm": directory / "language_model/2gram.arpa", "lm_scale": 0.6, "word_bonus": 1.25}
    plain, with_lm = (harken.load(path, precision="fp32") for path in (originals / "wav2vec2", directory))
    assert with_lm.transcribe(clip).text == plain.transcribe(clip, **options).text != plain.transcribe(clip).text
    assert with_lm.transcribe(clip, search="greedy").text == plain.transcribe(clip).text


def test_wav2vec2_stored_greedy_search_disables_its_language_model(copy_model):
    directory = add_language_model(copy_model("wav2vec2"), "2gram.arpa", THAI_ARPA.encode())
    edit_json(directory / "search.json", format_version=1, search="greedy")
    planner = harken.load(directory, precision="fp32").prepare(TranscribeOptions()).plan
    assert planner(TranscribeOptions()).settings.search == "greedy"
