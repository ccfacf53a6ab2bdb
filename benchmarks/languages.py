"""How often the default model fails on short clips without `-l`. Each row's `spoken` field is its language."""

import argparse
import json
from collections import defaultdict

from common import HARKEN, run

import harken
from harken.models.presets import FIRST, PRESETS

MAX_CER = 50

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("corpus", help="clips with `text` and `spoken`")
arguments, options = parser.parse_known_args()

result = run(*HARKEN, "transcribe", arguments.corpus, "-f", "jsonl", *options)
error_rates_by_group = defaultdict(list)
for row in map(json.loads, result.output.splitlines()):
    error_rate = harken.score(row["text"], row["pred_text"], unit="char").error_rate
    group = "inside" if row["spoken"] in PRESETS[FIRST].languages else "outside"
    error_rates_by_group[group].append(error_rate)
    if error_rate > MAX_CER:
        print(f"{row['spoken']}\t{error_rate:.0f}\t{row['text']}\t{row['pred_text']}")
for group, error_rates in error_rates_by_group.items():
    failure_count = sum(error_rate > MAX_CER for error_rate in error_rates)
    print(
        f"{group} Parakeet's languages: {failure_count} of {len(error_rates)} clips have a CER over {MAX_CER} "
        f"({failure_count / len(error_rates):.1%})"
    )
print(f"{result.seconds:.0f} s")
