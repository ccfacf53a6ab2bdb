"""Word error rate at each precision. Other options are passed to `harken transcribe`."""

import argparse

from common import HARKEN, errors, run, text, utterances

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("corpus", help="English utterances with text")
parser.add_argument("--precisions", nargs="+", default=["fp32", "int8"])
arguments, options = parser.parse_known_args()

references = list(map(text, utterances(arguments.corpus)))
for precision in arguments.precisions:
    result = run(*HARKEN, "transcribe", arguments.corpus, "-f", "jsonl", "--precision", precision, *options)
    print(f"{precision}: WER {100 * errors(references, result.texts).wer:.2f} in {result.seconds:.1f} s")
