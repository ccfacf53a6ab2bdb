"""What a GPU runs, run here on the CPU against what the CPU runs."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import harken
from harken.options import TranscribeOptions
from harken.search import attention, transducer
from harken.search.scorers import Forbidden
from support.tiny import make_checkpoint


@pytest.mark.parametrize("max_symbols", [1, 3])
@pytest.mark.parametrize("kind", ["rnnt", "tdt"])
@torch.inference_mode()
def test_a_transducer_in_lockstep(kind, max_symbols, tmp_path, speech):
    model = harken.load(make_checkpoint(kind, tmp_path), precision="fp32").prepare(TranscribeOptions()).model
    arguments = model.head, *model.encode([speech[:70_000], speech[:600], speech[90_000:120_000]]), max_symbols
    found, expected = transducer.in_lockstep(*arguments), transducer.greedy(*arguments)
    assert expected[0] and [[t[:3] for t in clip] for clip in found] == [[t[:3] for t in clip] for clip in expected]
    assert [t.probability for t in found[0]] == pytest.approx([t.probability for t in expected[0]], abs=1e-4)


@torch.inference_mode()
def test_an_attention_head_that_runs_ahead(tmp_path, speech):
    model = harken.load(make_checkpoint("whisper", tmp_path), precision="fp32").prepare(TranscribeOptions()).model
    memory, never = (
        model.head.remember(*model.encode([speech[:n] for n in (9000, 50_000, 70_000, 99_000)])),
        range(257, 266),
    )
    queries = [attention.Query([257, 265], 256, 30, [Forbidden(never, [256])], limit=limit) for limit in (30, 5, 19)]
    end = attention.search(model.head, memory, [*queries, None])[0].tokens[-1].id
    queries = [attention.Query([257], end, 30, limit=30), None, *queries[1:]]
    found, expected = (attention.search(model.head, memory, queries, ahead) for ahead in (8, 0))
    for own, other in zip(found, expected, strict=True):
        assert (own and ([t[:3] for t in own.tokens], own.outcome)) == (
            other and ([t[:3] for t in other.tokens], other.outcome)
        )
        assert not own or own.mean_log_probability == pytest.approx(other.mean_log_probability, abs=1e-4)


@pytest.mark.parametrize("interpreted", ["0", "1"])
def test_the_triton_kernel(interpreted):
    """It is compiled for an H100, and run by Triton's interpreter, which must be chosen before Triton is imported."""
    pytest.importorskip("triton")
    script = Path(__file__).with_name("support") / "triton_check.py"
    assert subprocess.run([sys.executable, script], env=os.environ | {"TRITON_INTERPRET": interpreted}).returncode == 0
