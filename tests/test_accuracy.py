"""Accuracy on real speech, scored by jiwer."""

import jiwer
import numpy as np
import pytest
from whisper_normalizer.english import EnglishTextNormalizer

import harken
from harken.kernels.jit import INSTRUCTION_SET
from support.media import read


def score(references, hypotheses):
    """After Whisper's normaliser, so that "1" for "one" is no error."""
    english = EnglishTextNormalizer()
    return jiwer.process_words(*([english(str(text)) for text in texts] for texts in (references, hypotheses)))


@pytest.fixture(scope="module")
def rows(corpus):
    return corpus("librispeech-other/test.jsonl")


@pytest.fixture(scope="module")
def heard(parakeet, rows):
    return list(parakeet.transcribe_many(row["path"] for row in rows))


@pytest.mark.parametrize("name", ["parakeet", "parakeet-ctc", "whisper-base", "wav2vec2"])
def test_int8_wer_is_within_0_3_of_fp32(published, rows, request, name):
    if INSTRUCTION_SET is None:
        pytest.skip("this CPU has no int8 path")

    def transcribe_corpus(precision):
        model = harken.load(published(name), precision=precision, device="cpu")
        return list(model.transcribe_many(row["path"] for row in rows))

    references = [row["text"] for row in rows]
    int8_transcripts = request.getfixturevalue("heard") if name == "parakeet" else transcribe_corpus("int8")
    fp32_wer = score(references, transcribe_corpus("fp32")).wer
    assert fp32_wer < 0.15
    assert score(references, int8_transcripts).wer <= fp32_wer + 0.003


def test_joined_clips_are_heard_as_well_as_single_ones(parakeet, rows, heard):
    transcript = parakeet.transcribe(np.concatenate([read(row["path"]) for row in rows]))
    joined = score([" ".join(row["text"] for row in rows)], [transcript])
    assert joined.wer <= score([row["text"] for row in rows], heard).wer + 0.007
    assert all(part.ref_end_idx - part.ref_start_idx <= 4 for part in joined.alignments[0] if part.type == "delete")
