"""Local attention, the global token and one pass."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

import harken
from harken.kernels.jit import INSTRUCTION_SET
from harken.models import int8, long_form
from harken.models.attention import RelativeAttention, sinusoids
from harken.models.packing import Packing
from harken.options import TranscribeOptions
from support.media import write
from support.tiny import randomise
from support.training import select_last_snapshot


def dense(attention, qkv):
    """From the formulas, with one matrix for all pairs of frames."""
    query, key, value = qkv.double().unflatten(1, (3, attention.heads, -1)).permute(1, 2, 0, 3)
    (u, v), scale, frames = attention.biases.double()[:, :, None], query.shape[2] ** -0.5, torch.arange(len(qkv))
    i, j = torch.meshgrid(frames, frames, indexing="ij")
    table = attention.position(sinusoids(torch.arange(-len(qkv), len(qkv)), attention.width)).double()
    positions = table.unflatten(1, (attention.heads, -1))[i - j + len(qkv)]
    scores = ((query + u) @ key.mT + torch.einsum("hid,ijhd->hij", query + v, positions)) * scale
    if attention.chunk:
        back = i // attention.chunk - j // attention.chunk
        scores[:, (back < 0) | (back > attention.context // attention.chunk)] = -torch.inf
    else:
        scores[:, (i - j).abs() > attention.context] = -torch.inf
    if not attention.global_token:
        return (scores.softmax(2) @ value).transpose(0, 1).flatten(1).float()
    mixed = torch.cat([scores, query @ key[:, :1].mT * scale], 2).softmax(2) @ torch.cat([value, value[:, :1]], 1)
    mixed[:, :1] = (query[:, :1] @ key.mT * scale).softmax(2) @ value
    return mixed.transpose(0, 1).flatten(1).float()


@pytest.mark.parametrize("sight", [(128, 0, False), (128, 0, True), (5, 0, True), (70, 14, False), (3, 1, False)])
@torch.no_grad()
def test_blocked_attention_equals_the_dense_formula(sight):
    torch.manual_seed(0)
    attention, packing = randomise(RelativeAttention(16, 2, *sight)), Packing((420, 1, 131))
    qkv = torch.randn(552, 48)
    expected = torch.cat([dense(attention, clip) for clip in packing.split(qkv)])
    torch.testing.assert_close(attention(qkv, packing), expected, atol=1e-4, rtol=0)
    if INSTRUCTION_SET:
        torch.testing.assert_close(int8.FusedAttention(attention)(qkv, packing), expected, atol=5e-3, rtol=0)


@pytest.mark.parametrize("global_token", [False, True])
@torch.inference_mode()
def test_a_block_in_pieces_equals_the_block_whole(tiny, global_token):
    model = harken.load(tiny, precision="fp32").prepare(TranscribeOptions()).model
    block, x = long_form.limited(model, 7, global_token).encoder.blocks[0], torch.randn(203, 88)
    expected = block(x, Packing((203,)))
    long_form.run_in_pieces(block, x, 40)
    torch.testing.assert_close(x, expected, atol=1e-4, rtol=0)
    assert model.encoder.blocks[0].attention.context == 0


def test_one_pass_by_several_speakers_loses_no_words(cli, corpus, parakeet):
    from support.media import read

    rows = corpus("librispeech-other/test.jsonl")[::3]
    write("all.wav", samples := np.concatenate([read(row["path"]) for row in rows]))
    whole, chunked = (parakeet.transcribe("all.wav", one_pass=each) for each in (True, False))
    rates = [
        harken.score(" ".join(row["text"] for row in rows), t.text, language="en").error_rate for t in (whole, chunked)
    ]
    assert whole.longest_pass > 0.95 * len(samples) / 16000 > 100 and rates[0] < rates[1] + 1.5


@pytest.mark.slow
def test_finetuning_keeps_the_attention_that_it_trained(cli, tiny, speech, monkeypatch):
    select_last_snapshot(monkeypatch)
    write("a.wav", speech)
    Path("a.jsonl").write_text(json.dumps({"audio_filepath": "a.wav", "text": "a b c"}))
    settings = (f"--set={each}" for each in ("steps=2", "context=6", "global_token=true"))
    assert cli("train", "finetune", "--init", tiny, "--train=a.jsonl", "--dev=a.jsonl", "-o=out", *settings)[0] == 0
    attention = harken.load("out", precision="fp32").prepare(TranscribeOptions()).model.encoder.blocks[1].attention
    assert (attention.context, attention.global_token) == (6, True)


def test_only_conformers_take_one_pass(cli, family, speech):
    write("a.wav", np.tile(speech, 5))
    status, output, messages = cli("transcribe", "a.wav", "-m", family, "--one-pass", "-f", "json")
    if family.name.startswith(("ctc", "rnnt", "tdt")):
        assert json.loads(output)["longest_pass"] == pytest.approx(5 * len(speech) / 16000, abs=1)
    else:
        assert status == 2 and "is for FastConformers" in messages
