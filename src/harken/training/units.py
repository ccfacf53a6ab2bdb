"""What a model learns to write: subwords, characters or phones."""

from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any

import tokenizers
from tokenizers import models, pre_tokenizers, trainers

from harken.training.recipe import Units

_SPECIAL = ["<blank>", "<unk>"]
UNKNOWN = 1
_MOST_SENTENCES = 300_000


def learn_units(texts: Callable[[], Iterable[str]], settings: Units, phones: bool) -> tokenizers.Tokenizer:
    """Every character gets a token and none is rewritten, so Thai and Bengali come back as they went in."""
    alphabet, count = set[str](), 0
    for text in texts():
        alphabet.update(text.split() if phones else text.replace(" ", "▁"))
        count += 1
    sample = islice(texts(), 0, None, 1 + count // _MOST_SENTENCES)
    listed = phones or settings.kind == "characters"
    pieces = sorted(f"▁{phone}" for phone in alphabet) if phones else sorted({"▁", *alphabet})
    vocabulary = {piece: token for token, piece in enumerate([*_SPECIAL, *pieces])}
    tokenizer = tokenizers.Tokenizer(
        models.WordLevel(vocabulary, "<unk>") if phones else models.BPE(vocabulary, [], unk_token="<unk>")
    )
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    options: dict[str, Any] = {"special_tokens": _SPECIAL, "initial_alphabet": pieces, "show_progress": False}
    options["vocab_size"] = max(settings.size, len(vocabulary) + 1)
    if not listed and settings.kind == "bpe":
        tokenizer.train_from_iterator(sample, trainers.BpeTrainer(min_frequency=5, **options))
    elif not listed:
        tokenizer.model = models.Unigram()
        tokenizer.train_from_iterator(sample, trainers.UnigramTrainer(unk_token="<unk>", **options))
    return tokenizer
