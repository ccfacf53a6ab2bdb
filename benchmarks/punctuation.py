"""F1 of `harken punctuate` on a text whose marks were taken out. Lines are joined, so that their ends tell nothing."""

import argparse
import re
import tempfile
from pathlib import Path

from common import HARKEN, run

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("text", type=Path)
parser.add_argument("model")
parser.add_argument("--marks", default="।,?")
parser.add_argument("--lines", type=int, default=500)
arguments = parser.parse_args()
marks = arguments.marks
lines = [line for line in arguments.text.read_text("utf-8-sig").splitlines() if line.strip()[-1:] in marks]
text = re.sub(r"[\"“”‘’'()]", "", " ".join(lines[: arguments.lines]))
words = re.sub(f" +(?=[{marks}])", "", text).split()
with tempfile.NamedTemporaryFile("w", encoding="utf-8") as bare:
    print(*(word.rstrip(marks) for word in words), file=bare, flush=True)
    result = run(*HARKEN, "punctuate", bare.name, "-m", arguments.model)
pairs = [(a[-1], b[-1]) for a, b in zip(words, result.output.split(), strict=True)]
for chosen in (*marks, marks):
    right, total = sum(a == b and a in chosen for a, b in pairs), sum((a in chosen) + (b in chosen) for a, b in pairs)
    print(f"{chosen:4} F1 {200 * right / max(1, total):.1f}")
print(f"{len(words):,} words in {result.seconds:.1f} s")
