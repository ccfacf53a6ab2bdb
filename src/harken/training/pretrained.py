"""A published wav2vec2, Whisper or Parakeet model as the subject of a run. It is written as it was read."""

import json
import logging
import os
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any

import tokenizers
import torch
from torch import Tensor

from harken.errors import RowError, UsageError
from harken.files import write_lines
from harken.languages import language_code
from harken.models import adapters, export, hub, presets, stored
from harken.models.heads import FrameHead
from harken.models.loading import load_model, open_checkpoint
from harken.models.long_form import limited
from harken.models.model import Checkpoint, Model
from harken.models.transformer import AttentionHead
from harken.text.display import format_count
from harken.text.guess import likeliest_language
from harken.text.normalize import normalize
from harken.text.segment import choose_segmenter, words
from harken.training import growth
from harken.training.adapting import adapt
from harken.training.examples import (
    Example,
    Examples,
    ctc_frames,
    find_unknown_marks,
    remove_marks,
    too_long,
    too_many,
)
from harken.training.folder import RunFolder
from harken.training.recipe import Recipe
from harken.training.recipe_files import FAMILIES

_WHISPER_SECONDS = 30
_UNKNOWN_TOKEN = -1
_NEW_SCRIPT = 0.3  # Of the labels. With fewer new tokens than that, the head knows too much to be taught anew.


def is_archive(name: str) -> bool:
    """Return whether the model `name` is a NeMo archive: a file, or one in a directory or a repository."""
    hub_model = hub.parse_model_id(name)
    if os.path.isfile(os.path.expanduser(name)) or (hub_model and hub_model.archive):
        return True
    if presets.find(name):
        return False
    file_names = hub.list_files(name)
    return "config.json" not in file_names and bool(hub.match_files(file_names, "*.nemo"))


def open_pretrained(name: str) -> tuple[str, Path]:
    """Its family and its folder."""
    source = None if is_archive(name) else hub.fetch(name, ["config.json"])
    family = stored.settings(source, "config.json").get("model_type", "").partition("_")[0] if source else ""
    if family not in FAMILIES:
        hint = "; harken export --to hf makes one" * (family == "harken" or not source)
        raise UsageError(
            f"{name}: finetune takes wav2vec2, Whisper and Parakeet models in the Hugging Face layout{hint}"
        )
    source = hub.fetch(name, [stored.WEIGHTS], export.SMALL_FILES)
    stored.weight_files(name, source)
    if not (source / "tokenizer_config.json").exists():  # Transcribing fetches less than transformers will need.
        hub.complete(name, export.SMALL_FILES)
    return family, source


def with_head(name: str, folder: Path) -> str:
    """The model or, if it is a wav2vec2 encoder that was only pretrained, one in `folder` that writes nothing."""
    with suppress(UsageError):
        family, source = open_pretrained(name)
        if family == "wav2vec2" and growth.grow_wav2vec2(source, list, folder):
            return str(folder)
    return name


def _is_shouted(text: str) -> bool:
    return text.isupper() and 2 * sum(map(str.isupper, text)) > sum(map(str.isalpha, text))


def _to_upper_case(text: str) -> str:
    """Return `text` in upper case, except for letters that lower-casing would not restore, such as ß and ς."""
    if text.isascii():
        return text.upper()
    return "".join(letter.upper() if letter.upper().lower() == letter else letter for letter in text)


class Pretrained:
    def __init__(self, family: str, source: Path, recipe: Recipe, folder: RunFolder) -> None:
        if recipe.encoder.context and (family != "parakeet" or recipe.finetune.adapter):
            raise UsageError("encoder.context is for Parakeet models, and not for their adapters")
        self._family, self._source = family, source
        self._grown, self._notes = folder.start_directory, folder.model_settings_path
        self.search: dict[str, str] = {}
        self.start_files = stored.weight_files(str(source), source)
        pieces = "" if family == "whisper" else self._pieces()
        has_lower, has_upper = (any(map(case, pieces)) for case in (str.islower, str.isupper))
        self._is_upper, is_cased = has_upper and not has_lower, family == "whisper" or (has_upper and has_lower)
        self.recipe = replace(recipe, units=replace(recipe.units, normalize=recipe.units.normalize or not is_cased))

    def _pieces(self) -> str:
        vocabulary = stored.settings(self._source, "vocab.json")
        if self._family == "parakeet":
            vocabulary = dict(stored.settings(self._source, "tokenizer.json")["model"]["vocab"])
        return "".join(piece for piece in vocabulary if piece[:1] not in "<[")

    def _label(self, example: Example) -> str:
        """In the model's own case. Capitals throughout are a corpus's habit, and would only cost tokens."""
        label = example.label
        label = " ".join(words(label, choose_segmenter(label))) if self.recipe.finetune.segment else label
        return _to_upper_case(label) if self._is_upper else label.lower() if _is_shouted(label) else label

    def learn_units(self, corpora: Sequence[Examples], phones: bool) -> None:
        def texts() -> chain[str]:
            return chain(*(map(self._label, examples) for examples in corpora))

        (self._grown / "config.json").unlink(missing_ok=True)
        new, language = 0, None
        if self._family == "wav2vec2":
            new = growth.grow_wav2vec2(self._source, texts, self._grown)
        elif self._family == "parakeet":
            new = growth.grow_parakeet(self._source, texts, self._grown, self.recipe.units.size)
        else:
            language = self._choose_language(corpora)
        if new and self.recipe.finetune.adapter:
            raise UsageError(f"{self._source}: lacks letters of the texts, and an adapter cannot add them")
        if new:
            logging.getLogger("harken").info("the vocabulary grows by %s", format_count(new, "token"))
        notes: dict[str, Any] = {"language": language, "new_tokens": new}
        if self._family == "whisper":
            notes["suppress_tokens"] = self._choose_suppressed_tokens(texts())
        write_lines(self._notes, [json.dumps(notes)])

    def _choose_suppressed_tokens(self, labels: Iterable[str]) -> list[int] | None:
        """Return Whisper's `suppress_tokens` without those that occur inside a word of `labels`, as in `ta:` or `a=b`.

        Return None if that changes nothing. Whisper could never output such a word otherwise.
        """
        settings = stored.settings(self._source, "config.json") | stored.settings(
            self._source, "generation_config.json"
        )
        suppressed_tokens = settings.get("suppress_tokens") or []
        encode = self._checkpoint.tokenizer.encode
        assert encode
        words = {word for label in labels for word in normalize(label).split() if not word.isalnum()}
        used_tokens = {token for word in words for token in encode(f" {word}")}
        if used_tokens.isdisjoint(suppressed_tokens):
            return None
        return [token for token in suppressed_tokens if token not in used_tokens]

    def _choose_language(self, corpora: Sequence[Examples]) -> str | None:
        """The one that Whisper is told; None if the rows name several."""
        conventions = self._checkpoint.conventions
        assert conventions
        known, asked = list(conventions.languages or ["en"]), self.recipe.finetune.language
        named = {language_code(asked or example.language) for example in chain(*corpora)}
        if not (codes := named - {None}):
            text = " ".join(example.label for example in islice(chain(*corpora), 300))
            codes = {conventions.language or likeliest_language(text, known)}
        if not codes <= set(known) or (len(codes) > 1 and None in named):
            unknown = ", ".join(sorted(map(str, codes - {*known, None})))
            cause = f"Whisper does not know {unknown}" if unknown else "not every row's language can be told"
            raise UsageError(f"{cause}; name the nearest language that it knows, as in --set language=CODE")
        return codes.pop() if len(codes) == 1 else None

    def if_new_script(self, corpora: Sequence[Examples]) -> Counter[int] | None:
        """The labels' tokens, if the model hardly knows them: they were added, or Whisper spells them in bytes."""
        new = self.new_tokens
        counts = Counter(token for example in chain(*corpora) for token in self.tokens(example)) if new else Counter()
        return counts if sum(counts[token] for token in new) > _NEW_SCRIPT * counts.total() else None

    @cached_property
    def _start(self) -> Path:
        return self._grown if (self._grown / "config.json").exists() else self._source

    @cached_property
    def _checkpoint(self) -> Checkpoint:
        return open_checkpoint(str(self._start))

    @cached_property
    def _language(self) -> str | None:
        return json.loads(self._notes.read_bytes())["language"]  # type: ignore[no-any-return]

    @cached_property
    def _encoder(self) -> tokenizers.Tokenizer | dict[str, int]:
        if self._family == "parakeet":
            return tokenizers.Tokenizer.from_file(str(self._start / "tokenizer.json"))
        spellings = self._checkpoint.tokenizer.spellings
        return stored.settings(self._start, "vocab.json") | {" ": next(t for t in spellings if spellings[t] == b" ")}

    @cached_property
    def _alphabet(self) -> Container[str]:
        return self._encoder if isinstance(self._encoder, dict) else self._encoder.get_vocab()

    @property
    def spellings(self) -> dict[int, bytes]:
        """The UTF-8 text of each token."""
        return self._checkpoint.tokenizer.spellings

    @cached_property
    def new_tokens(self) -> Sequence[int]:
        """The tokens that the model hardly knows: those that were added, or Whisper's parts of letters."""
        if self._family == "whisper":
            return [token for token, piece in self.spellings.items() if "\ufffd" in piece.decode(errors="replace")]
        end = self._shape.head.vocabulary - (self._family == "parakeet")
        return range(end - json.loads(self._notes.read_bytes()).get("new_tokens", 0), end)

    def find_unknown_marks(self, example: Example) -> list[str]:
        return [] if self._family == "whisper" else find_unknown_marks(example.label, self._alphabet)

    def tokens(self, example: Example) -> list[int]:
        label = remove_marks(self._label(example), self.find_unknown_marks(example))
        checkpoint = self._checkpoint
        if conventions := checkpoint.conventions:
            assert checkpoint.tokenizer.encode
            prefix = conventions.prefix(self._language or language_code(example.language), "transcribe")
            return [*prefix, *checkpoint.tokenizer.encode(f" {label}"), conventions.end]
        if isinstance(self._encoder, dict):
            return [self._encoder.get(letter, _UNKNOWN_TOKEN) for letter in label]
        return list(self._encoder.encode(label, add_special_tokens=False).ids)

    def join(self, first: list[int], second: list[int]) -> list[int] | None:
        """Whisper's tokens for two clips in one window, if they fit and are in one language."""
        conventions, head = self._checkpoint.conventions, self._shape.head
        assert conventions and isinstance(head, AttentionHead)
        start = first.index(conventions.no_timestamps) + 1
        joined = first[:-1] + second[start:]
        return joined if first[:start] == second[:start] and len(joined) <= head.context else None

    @cached_property
    def _shape(self) -> Model:
        with torch.device("meta"):
            return self._checkpoint.build()

    def objection(self, example: Example) -> RowError | None:
        head: Any = self._shape.head
        tokens, data = self.tokens(example), self.recipe.data
        if self._checkpoint.conventions:
            longest = min(data.longest, _WHISPER_SECONDS)
            return too_long(example, longest) or too_many(example, tokens, len(tokens), head.context, "places")
        if _UNKNOWN_TOKEN in tokens:
            return example.error("unknown token", "has a letter that the model lacks")
        frames = int(16_000 * example.seconds / data.paces[1]) // self._shape.stride - 1
        needed = ctc_frames(tokens) if isinstance(head, FrameHead) else len(tokens) // head.max_symbols + 1
        return too_long(example, data.longest) or too_many(example, tokens, needed, frames, "frames")

    def build(self) -> Model:
        model = load_model(self._checkpoint, "fp32", "cpu")
        if self.recipe.encoder.context:
            model = limited(model, self.recipe.encoder.context, self.recipe.encoder.global_token)
        adapt(model, self.recipe.finetune)
        return model

    def write(self, folder: Path, weights: dict[str, Tensor]) -> None:
        if self.recipe.finetune.adapter:
            return adapters.write(folder, self._source, weights)
        conventions, settings = self._checkpoint.conventions, dict[str, dict[str, Any]]()
        if (encoder := self.recipe.encoder).context:
            settings["config.json"] = {"attention_context": encoder.context, "global_token": encoder.global_token}
        if conventions and conventions.languages and self._language:
            settings["generation_config.json"] = {
                "language": self._language,
                "task": "transcribe",
                "forced_decoder_ids": None,
            }
        suppressed_tokens = json.loads(self._notes.read_bytes()).get("suppress_tokens")
        for name in ("config.json", "generation_config.json"):
            if suppressed_tokens is not None and stored.settings(self._start, name).get("suppress_tokens"):
                settings.setdefault(name, {})["suppress_tokens"] = suppressed_tokens
        return export.write(folder, self._start, export.with_changes(self._checkpoint, weights), settings)
