"""CTC beam search with a language model against pyctcdecode's, on the same probabilities and one core."""

import argparse
import time

import numpy as np
import torch
from common import text, utterances
from pyctcdecode import build_ctcdecoder

import harken
from harken.options import TranscribeOptions
from harken.search import ctc

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("corpus")
parser.add_argument("lm", help="an ARPA file from harken lm")
parser.add_argument("-m", "--model", default="wav2vec2", help="a CTC model that writes letters")
parser.add_argument("--beam-size", type=int, default=100)
parser.add_argument("--peer-weights", type=float, nargs=2, default=(0.9, 1), help="its alpha and beta")
arguments = parser.parse_args()

options, rows = TranscribeOptions(lm=arguments.lm, beam_size=arguments.beam_size), utterances(arguments.corpus)
listener = harken.load(arguments.model).prepare(options)
head, plan, clips = listener.model.head, listener.plan(options), []
with torch.inference_mode():
    for row in rows:
        clips += ctc.log_probabilities(
            head, *listener.model.encode([np.concatenate([*row.recording().blocks()])[:, 0]])
        )
# The peer wants every label to differ, and only the blank to be empty.
letters = [
    listener.tokenizer.spelling(token).decode().lower() or chr(0xE000 + token) for token in range(head.vocabulary)
]
letters[head.blank] = ""
alpha, beta = arguments.peer_weights
peer = build_ctcdecoder(letters, arguments.lm, alpha=alpha, beta=beta)


def ours(clip):
    (best,) = ctc.prefix_beam(clip, head.blank, plan.guide, options.beam_size, plan.settings.beam, 1)
    return " ".join(word.text for word in plan.words(best.ids))


for name, decode in {"harken": ours, "pyctcdecode": lambda clip: peer.decode(clip, options.beam_size)}.items():
    decode(clips[0])
    start, texts = time.perf_counter(), list(map(decode, clips))
    seconds = time.perf_counter() - start
    print(f"{name:12}{seconds:7.2f} s, WER {harken.score(map(text, rows), texts).error_rate:.2f}")
