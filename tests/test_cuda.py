"""CUDA against the CPU. These run only where there is a GPU; `test_gpu_paths` has what can be checked without."""

import json
from pathlib import Path

import pytest
import torch

import harken
from harken.options import TranscribeOptions
from harken.search import greedy
from harken.search.token_mask import mask_tokens
from support.media import SAMPLE_TEXT, write
from support.native import make_native
from support.recipes import FROM_SCRATCH
from support.training import select_last_snapshot

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


@pytest.fixture(autouse=True)
def exact(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


def same(folder, hear):
    """Random models are unsure of everything, so rounding may tip a token now and then."""
    expected, found = (hear(harken.load(folder, precision="fp32", device=device)) for device in ("cpu", "cuda"))
    assert any(expected) and harken.score(expected, found, unit="char", normalize="none").error_rate < 5
    assert any(hear(harken.load(folder, device="cuda")))


@pytest.mark.parametrize("options", [{}, dict(beam_size=3), dict(hotwords=["a b"], nbest=2)], ids=str)
def test_each_family_and_search(family, speech, options):
    if "hotwords" in options and family.name.startswith(("wav2vec2", "xlsr")):  # Their vocabulary is Thai.
        options = options | {"hotwords": ["กา"]}
    clips = [speech[at : at + 20_000 + at // 3] for at in range(0, 60_000, 12_000)]
    same(family, lambda model: [each.text for each in model.transcribe_many(clips, **options)])


@pytest.mark.parametrize("search", ["beam", "fast-beam", "nbest"])
def test_a_trained_transducers_searches(speech, search):
    folder = Path(__file__).with_name("released") / "model-1"
    same(folder, lambda model: [model.transcribe(speech[32_000:56_000], search=search).text])


def test_masked_search_matches_cpu(family, speech):
    if "whisper" in family.name:
        pytest.skip("Whisper is conditioned on a language token")

    def decode_masked(device):
        model = harken.load(family, precision="fp32", device=device).prepare(TranscribeOptions()).model
        with torch.inference_mode():
            head = mask_tokens(model, [token for token in range(2, 12) if token != model.head.blank]).head
            return [token.id for token in greedy(head, *model.encode([speech[:32_000]]))[0]]

    expected = decode_masked("cpu")
    assert expected
    assert decode_masked("cuda") == expected


def test_one_pass_and_streams(tiny, speech, tmp_path):
    def streamed(model):
        stream = model.stream()
        return [" ".join(update.text for update in stream.push(speech) + stream.finish() if update.final)]

    same(tiny, lambda model: [model.transcribe(speech, one_pass=True, context=16, global_token=True).text])
    same(tiny, streamed)
    same(make_native(tmp_path, "fastconformer-tdt", "features=kaldi", "chunk=4", "context=12"), streamed)


def test_workers_that_replay_side_by_side_give_what_one_gives(family, speech, monkeypatch):
    model, clips = harken.load(family, device="cuda"), [speech[: 20_000 + 3000 * (n % 4)] for n in range(24)]
    monkeypatch.setattr("harken.recognize.jobs.MAX_PIECES", 2)
    expected = [model.transcribe(clip).text for clip in clips[:4]]
    assert [each.text for each in model.transcribe_many(clips)] == 6 * expected


@pytest.fixture
def train(cli, speech, monkeypatch):
    select_last_snapshot(monkeypatch)
    rows = [{"audio_filepath": f"{i}.wav", "text": word} for i, word in enumerate(SAMPLE_TEXT.split()[:4])]
    for i, row in enumerate(rows):
        write(row["audio_filepath"], speech[20_000 * i :][: 18_000 + 1000 * i])
    Path("a.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))

    def run(recipe, output, device, *options):
        settings = "--set=steps=3", "--set=validations=1", "--set=dropout=0", f"--device={device}"
        status, _, messages = cli(
            "train", recipe, "--train=a.jsonl", "--dev=a.jsonl", "-o", output, *settings, *options
        )
        assert status == 0, messages
        return torch.load(f"{output}/training/checkpoint.pt")["state"]["history"][-1][2]

    return run


@pytest.mark.parametrize("recipe", FROM_SCRATCH)
def test_each_recipes_loss(train, recipe):
    still = "--size=tiny", "--set=rate=1e-9"
    expected = train(recipe, "cpu", "cpu", *still)
    assert train(recipe, "auto", "cuda", *still) == pytest.approx(expected, rel=0.05)
    # fp16 leaves out its first steps, while it looks for a scale.
    found = train(recipe, "fp16", "cuda", *still, "--set=precision=fp16", "--set=steps=12")
    assert found == pytest.approx(expected, rel=0.3)


@pytest.mark.parametrize("recipe", ["mmi", "smbr"])
def test_sequence_losses(train, recipe):
    train("tdnn-lstm", "start", "cpu", "--size=tiny")
    expected, found = (train(recipe, device, device, "--init=start", "--set=rate=1e-9") for device in ("cpu", "cuda"))
    assert found == pytest.approx(expected, rel=0.05)


def test_fine_tuning(train, family):
    settings = f"--init={family}", "--set=language=en", "--set=rate=1e-9", "--set=head_steps=0"
    expected, found = (train("finetune", device, device, *settings) for device in ("cpu", "cuda"))
    assert found == pytest.approx(expected, rel=0.05)
