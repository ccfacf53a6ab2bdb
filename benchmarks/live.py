"""A live stream at the pace of speech: how soon text is final after a pause, and its WER against the offline one."""

import argparse
import time

import numpy as np
from common import errors, first, text, utterances

import harken
from harken.recognize.transcript import spelled

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("corpus")
parser.add_argument("-m", "--model", default="auto")
parser.add_argument("--paced", type=float, default=90, help="seconds that go at the pace of speech; the rest is rushed")
arguments = parser.parse_args()
rows, pause, step = utterances(arguments.corpus), np.zeros(16000, np.float32), 1600
clips = [np.concatenate([*(block[:, 0] for block in row.recording().blocks()), pause]) for row in rows]
audio, model = np.concatenate(clips), harken.load(arguments.model)
offline, stream = model.transcribe(audio), model.stream()
paced = sum(map(len, clips[: len(list(first(rows, arguments.paced)))]))
started, finals, partials, behind, at = time.perf_counter(), [], 0, 0.0, 0
while at < paced:
    time.sleep(max(0, started + (at + step) / 16000 - time.perf_counter()))
    arrived = min(paced, max(at + step, int((time.perf_counter() - started) * 16000)))
    updates, at = stream.push(audio[at:arrived]), arrived
    now = time.perf_counter() - started
    finals += [(now, word) for update in updates if update.final for word in update.words]
    partials, behind = partials + sum(not update.final for update in updates), max(behind, now - at / 16000)
rest = [word for update in stream.push(audio[paced:]) + stream.finish() if update.final for word in update.words]
words, ends = [word for _, word in finals] + rest, np.cumsum(list(map(len, clips))) / 16000
lasts = [[pair for pair in finals if pair[1].start < end - 0.5][-1] for end in ends[ends <= paced / 16000]]
delays = [now - word.end for now, word in lasts]
print(f"final after an utterance's last word: median {np.median(delays):.2f} s, at worst {max(delays):.2f} s")
print(f"{len(delays)} utterances, {partials} partial results in {paced / 16000:.0f} s, at most {behind:.2f} s behind")
for name, heard in (("offline", offline.text), ("live", spelled(words))):
    print(f"{name} WER {100 * errors([' '.join(map(text, rows))], [heard]).wer:.2f}")
