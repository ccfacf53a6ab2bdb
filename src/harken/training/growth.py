"""Giving a pretrained model tokens for the letters that it lacks. Its trained weights are kept."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from harken.errors import ModelError
from harken.models import export, stored
from harken.models.loading import open_checkpoint
from harken.training.recipe import Units
from harken.training.units import learn_units

type Texts = Callable[[], Iterable[str]]
_LETTERS_A_TOKEN = 400
_PARAKEET_TABLES = ("ctc_head.", "joint.head.", "decoder.embedding.")


def grow_wav2vec2(source: Path, texts: Texts, folder: Path) -> int:
    """Write the grown model, if it has to grow, and return the number of new tokens. A CTC head is added if need be."""
    config = stored.settings(source, "config.json")
    has_head = (source / "vocab.json").exists() and any(
        "ForCTC" in kind for kind in config.get("architectures") or ["ForCTC"]
    )
    vocabulary = stored.settings(source, "vocab.json") if has_head else {}
    wanted = [] if has_head else ["<pad>", "<s>", "</s>", "<unk>", "|"]
    if not (new := wanted + sorted({letter for text in texts() for letter in text} - {" ", *wanted, *vocabulary})):
        return 0
    tensors, size = export.read_tensors(stored.weight_files(str(source), source)), config["vocab_size"] * has_head
    # A tokenizer may have added tokens beyond the head's rows, such as <s>. A letter with such an id would be silent.
    first_new_token = max(size, 1 + max(open_checkpoint(str(source)).tokenizer.pieces)) if has_head else 0
    vocabulary_size = first_new_token + len(new)
    settings: dict[str, Any] = {"vocab_size": vocabulary_size, "architectures": ["Wav2Vec2ForCTC"]}
    if not has_head:  # What pretraining used beside the encoder is left behind.
        own = {name.removeprefix("wav2vec2."): tensor for name, tensor in tensors.items()}
        tensors = {
            f"wav2vec2.{n}": tensor for n, tensor in own.items() if n.startswith(("feature_", "encoder.", "masked_"))
        }
        tensors |= {"lm_head.weight": torch.zeros(0, config["hidden_size"]), "lm_head.bias": torch.zeros(0)}
        settings["pad_token_id"] = 0
    for name in ("lm_head.weight", "lm_head.bias"):
        tensors[name] = _with_rows(tensors[name], size, vocabulary_size - size)
    files = {"config.json": settings, "vocab.json": {piece: token for token, piece in enumerate(new, first_new_token)}}
    if not has_head:
        files["tokenizer_config.json"] = {"tokenizer_class": "Wav2Vec2CTCTokenizer"}
    export.write(folder, source, tensors, files)
    return len(new)


def grow_parakeet(source: Path, texts: Texts, folder: Path, size: int) -> int:
    """The same, with up to `size` subwords: a frame of 80 ms is too long for one letter. The blank stays last."""
    tokenizer, config = json.loads((source / "tokenizer.json").read_bytes()), stored.settings(source, "config.json")
    model, blank = tokenizer["model"], config["vocab_size"] - 1
    if not (lacking := {letter for text in texts() for letter in text} - {" ", *dict(model["vocab"])}):
        return 0
    if model["type"] != "BPE":
        raise ModelError(f"{source}: lacks {''.join(sorted(lacking))[:20]!r}, and only a BPE vocabulary can grow")

    def words() -> Iterable[str]:
        return (word for text in texts() for word in text.split() if not lacking.isdisjoint(word))

    if "ctc" not in config["model_type"]:  # A transducer can write several tokens on a frame, and few are soon learned.
        size = min(size, sum(map(len, words())) // _LETTERS_A_TOKEN)
    learned = json.loads(learn_units(words, Units("bpe", size), False).to_str())["model"]
    known = {piece: token for piece, token in model["vocab"].items() if token < blank}
    # A merge must hold a new letter, or it would change how known words are cut; and its parts must exist.
    pieces, merges = {*known, *lacking}, []
    for left, right in learned["merges"]:
        if not lacking.isdisjoint(left + right) and {left, right} <= pieces:
            pieces.add(left + right)
            merges.append([left, right])
    new = sorted(pieces - known.keys())
    moved = {piece: token + len(new) for piece, token in model["vocab"].items() if token >= blank}
    model["vocab"] = known | {piece: blank + number for number, piece in enumerate(new)} | moved
    model["merges"] = [pair.split(" ") if isinstance(pair, str) else pair for pair in model["merges"]] + merges
    for added in tokenizer["added_tokens"]:
        added["id"] += len(new) * (added["id"] >= blank)
    tensors = export.read_tensors(stored.weight_files(str(source), source))
    tensors |= {
        name: _with_rows(x, blank, len(new)) for name, x in tensors.items() if name.startswith(_PARAKEET_TABLES)
    }

    def shifted(name: str) -> dict[str, Any]:
        def shift(value: Any) -> Any:
            return list(map(shift, value)) if isinstance(value, list) else value + len(new) * (value >= blank)

        ids = stored.settings(source, name).items()
        return {k: shift(v) for k, v in ids if v is not None and k.endswith(("_token_id", "_tokens", "vocab_size"))}

    # Its normaliser would take Thai's and Bengali's letters apart.
    files = {name: shifted(name) for name in ("config.json", "generation_config.json") if (source / name).exists()}
    export.write(folder, source, tensors, files | {"tokenizer.json": tokenizer | {"normalizer": None}})
    return len(new)


def _with_rows(table: Tensor, at: int, count: int) -> Tensor:
    """New tokens start as the mean of the old ones, with a little noise to tell them apart."""
    noise = torch.randn(count, *table.shape[1:], generator=torch.Generator().manual_seed(0))
    rows = table[:at].mean(0) + 0.1 * table[:at].std() * noise if at else 0.02 * noise
    return torch.cat([table[:at], rows, table[at:]])
