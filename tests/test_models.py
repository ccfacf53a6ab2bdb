"""Every family through one suite: ours equals transformers', fast equals plain, alone equals batched."""

import json
import shutil

import pytest
import torch
import transformers
from rapidfuzz.distance import Levenshtein

import harken
from harken.kernels.jit import INSTRUCTION_SET
from harken.models import hub
from harken.models.loading import load_model, open_checkpoint
from harken.models.packing import Packing
from harken.models.transformer import Decoding
from harken.search import greedy
from harken.search.attention import Query, search
from harken.search.scorers import Forbidden
from support.tiny import STEPS, make_checkpoint, oracle

MAX_DISTANCES = {"int8": 0.05, "bf16": 0.02, "fp32": 0.01}  # Relative error of the encoder output.
MAX_TOKEN_EDIT_RATE = 0.3
needs_int8 = pytest.mark.skipif(INSTRUCTION_SET is None, reason="this CPU has no int8 path")
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


@pytest.fixture
def clips(speech):
    return [speech[:55_111], speech[60_000:64_000], speech[130_000:245_000], speech[8_000:9_400]]


def prefix(checkpoint):
    return checkpoint.conventions and checkpoint.conventions.prefix("en", "transcribe")


@torch.inference_mode()
def run(folder, clips, precision="fp32", device="cpu", alone=False):
    """For each clip, what the oracle gives."""
    checkpoint = open_checkpoint(str(folder))
    model, results = load_model(checkpoint, precision, device), []
    for batch in [[clip] for clip in clips] if alone else [clips]:
        encoded, packing = model.encode(batch)
        if checkpoint.conventions:
            tokens, logits = decode(model.head, model.head.remember(encoded, packing), checkpoint)
        else:
            tokens = [[token.id for token in found] for found in greedy(model.head, encoded, packing)]
            logits = packing.split(model.head.output(encoded)) if hasattr(model.head, "output") else tokens
        results += zip(packing.split(encoded.float().cpu()), tokens, logits, strict=True)
    return results


def decode(head, memory, checkpoint):
    """Tokens found a step at a time, and their logits from one step over all of them."""
    rules, count = checkpoint.conventions, len(memory.packing.lengths)
    query = Query(prefix(checkpoint), rules.end, 1500, [Forbidden(rules.never, rules.never_first)], limit=STEPS)
    tokens = [[token.id for token in found.tokens] for found in search(head, memory, [query] * count)]
    rows, fed = (
        Packing(tuple(len(query.prefix + ids) for ids in tokens)),
        [t for ids in tokens for t in query.prefix + ids],
    )
    parents = [None if entry in rows.offsets else entry - 1 for entry in range(len(fed))]
    return tokens, rows.split(head.output(Decoding(head, memory, len(fed)).step(fed, parents, rows)).float().cpu())


def distance(a, b):
    return float((a - b).norm() / b.norm())


def assert_matches_transformers(folder, clips):
    ours = run(folder, clips)
    assert sum(len(tokens) for _, tokens, _ in ours) > 20
    theirs = oracle(folder, clips, prefix(open_checkpoint(str(folder))))
    for (frames, tokens, logits), (expected_frames, expected_tokens, expected_logits) in zip(ours, theirs, strict=True):
        assert distance(frames, expected_frames) < 2e-4
        assert tokens == expected_tokens
        assert expected_logits is None or distance(logits, expected_logits) < 2e-4


def test_tiny_models_match_transformers(family, clips):
    assert_matches_transformers(family, clips)


@pytest.mark.parametrize(
    "name", ["parakeet", "parakeet-ctc", "whisper-tiny", "whisper-base", "whisper-small", "wav2vec2"]
)
def test_published_models_match_transformers(name, published, clips):
    folder = published(name)
    hub.complete(name, ["generation_config.json", "*processor_config.json"])  # transformers needs more than we do.
    assert_matches_transformers(folder, clips)


@pytest.mark.parametrize(
    ("precision", "device"),
    [
        pytest.param("int8", "cpu", marks=needs_int8),
        ("bf16", "cpu"),
        pytest.param("bf16", "cuda", marks=needs_cuda),
        pytest.param("fp32", "cuda", marks=needs_cuda),
    ],
)
def test_fast_equals_plain(family, clips, precision, device):
    """Random weights leave many tokens nearly tied, so some differ. test_accuracy.py checks published weights."""
    fast_results, plain_results = run(family, clips, precision, device), run(family, clips)
    # A wav2vec2 model has seven more layers, its convolutions.
    max_distance = MAX_DISTANCES[precision] * (2 if family.name.startswith(("wav2vec2", "xlsr")) else 1)
    for fast, plain in zip(fast_results, plain_results, strict=True):
        assert distance(fast[0], plain[0]) < max_distance
        if "whisper" in family.name:  # The prefix's logits do not depend on which tokens were chosen.
            assert distance(fast[2][:4], plain[2][:4]) < max_distance
    token_count = sum(len(tokens) for _, tokens, _ in plain_results)
    edit_count = sum(
        Levenshtein.distance(fast[1], plain[1]) for fast, plain in zip(fast_results, plain_results, strict=True)
    )
    assert token_count > 40
    assert edit_count / token_count < MAX_TOKEN_EDIT_RATE


@pytest.mark.parametrize("precision", ["fp32", pytest.param("int8", marks=needs_int8)])
def test_alone_equals_batched(family, clips, precision):
    for alone, batched in zip(run(family, clips, precision, alone=True), run(family, clips, precision), strict=True):
        assert distance(alone[0], batched[0]) <= (0 if precision == "int8" else 1e-4)
        assert alone[1] == batched[1]


def test_a_thai_character_vocabulary_reads_as_in_transformers(tmp_path, speech):
    folder, clip = make_checkpoint("xlsr", tmp_path), speech[:56_000]
    ((_, _, logits),) = oracle(folder, [clip])
    expected = transformers.AutoTokenizer.from_pretrained(folder).decode(logits.argmax(1)).replace("[UNK]", "")
    text = harken.transcribe(clip, model=folder, precision="fp32", language="th").text
    assert len(text) > 50
    assert text.replace(" ", "") == expected.replace(" ", "")
    with pytest.raises(harken.UsageError, match="cannot write the script of the language bn"):
        harken.transcribe(clip, model=folder, language="bn")


class Trap:
    def __reduce__(self):
        return print, ("the pickle ran",)


def test_pickled_weights_are_never_run(tmp_path, capsys):
    torch.save({"lm_head.weight": Trap()}, make_checkpoint("xlsr", tmp_path) / "pytorch_model.bin")
    with pytest.raises(harken.ModelError, match="more than tensors"):
        harken.load(tmp_path)
    assert "the pickle ran" not in capsys.readouterr().out


def edit_config(folder, **changes):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | changes))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda folder: (folder / "tokenizer.json").unlink(), "lacks tokenizer.json"),
        (lambda folder: (folder / "tokenizer.json").write_text("{"), "tokenizer.json"),
        (lambda folder: (folder / "config.json").write_text("{}"), "lacks 'model_type'"),
        (lambda folder: (folder / "model.safetensors").write_bytes(b"half"), "cannot load"),
        (lambda folder: edit_config(folder, model_type="bert"), "bert models are not supported"),
        (lambda folder: edit_config(folder, vocab_size=99), "do not fit"),
        (shutil.rmtree, "no such model"),
    ],
)
def test_a_broken_model_is_named_with_the_cause(tiny, tmp_path, damage, cause):
    folder = shutil.copytree(tiny, tmp_path / "mine")
    damage(folder)
    with pytest.raises(harken.ModelError, match=f"mine: .*{cause}"):
        harken.load(folder)
