"""A synthetic corpus from a text, spoken by espeak-ng. Its train, dev and test sets share no voice and no sentence.

With --dialects, made-up sound changes are applied to what is spoken, and not to what is written.
"""

import argparse
import json
import random
import re
import subprocess
from pathlib import Path

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("text", type=Path)
parser.add_argument("language")
parser.add_argument("output", type=Path)
parser.add_argument("--dialects", action="store_true", help="for Bengali")
arguments = parser.parse_args()
VOICES = {"train": "m1 m2 m3 m4 m7 f1 f2 f4 Andy Annie", "dev": "m5 f3", "test": "m6 f5"}
COUNTS, LETTERS = {"train": 1500, "dev": 60, "test": 120}, range(15, 40)
CHANGES = {"plain": ("", ""), "breathy": ("শসষপকচ", "হহহফখস"), "rounded": ("াোেরব", "োুিলভ")}

random.seed(0)
phrases = re.split(r"[\n।,?;:]" + "| " * (arguments.language == "th"), arguments.text.read_text("utf-8-sig"))
script = re.compile("[\u0980-\u09e3\u0e01-\u0e4e ]+")
phrases = sorted({p for p in map(str.strip, phrases) if len(p) in LETTERS and script.fullmatch(p)})
random.shuffle(phrases)
(arguments.output / "audio").mkdir(parents=True)
for part in ("test", "dev", "train"):
    with (arguments.output / f"{part}.jsonl").open("w") as manifest:
        for number in range(min(COUNTS[part], len(phrases))):
            text, voice, name = phrases.pop(), random.choice(VOICES[part].split()), f"audio/{part}-{number}.wav"
            row = {"audio_filepath": name, "text": text, "speaker": voice, "language": arguments.language}
            if arguments.dialects:
                row["dialect"] = random.choices(list(CHANGES), (3, 2, 1) if part == "train" else None)[0]
                text = text.translate(str.maketrans(*CHANGES[row["dialect"]]))
            style = f"-v{arguments.language}+{voice}", f"-s{random.randint(150, 190)}", f"-p{random.randint(35, 65)}"
            subprocess.run(["espeak-ng", *style, "-w", arguments.output / name, text], check=True)
            print(json.dumps(row, ensure_ascii=False), file=manifest)
