"""What a run trains: a network with its tokens, and the way to write it."""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Protocol

import tokenizers
from torch import Tensor

from harken.audio import SAMPLE_RATE
from harken.errors import RowError, UsageError
from harken.files import write_lines
from harken.models import native
from harken.models.loading import open_checkpoint
from harken.models.model import Model
from harken.search.sources import read_stored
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
from harken.training.units import UNKNOWN, learn_units


class Subject(Protocol):
    recipe: Recipe
    """With what the starting model decides."""
    search: dict[str, str]
    """The starting model's settings, by which the new one is judged too."""
    start_files: list[Path]
    """The starting model's weight files, by which format 1 identified it. Empty if there is none."""

    def learn_units(self, corpora: Sequence[Examples], phones: bool) -> None:
        """Called once for a run, before any of the following."""

    def find_unknown_marks(self, example: Example) -> list[str]:
        """Return the marks of the label that `tokens` omits. There are none unless the vocabulary is older."""

    def tokens(self, example: Example) -> list[int]: ...

    def objection(self, example: Example) -> RowError | None:
        """Why the example cannot be learned whole, even at its fastest."""

    def build(self) -> Model:
        """With its starting weights. Those that are not to change need no gradient."""

    def write(self, folder: Path, weights: dict[str, Tensor]) -> None:
        """With the weights that change."""


class Native:
    """A network of harken's own: a new one or, for MMI and sMBR, the one that `init` names."""

    def __init__(self, init: str | None, recipe: Recipe, folder: RunFolder, lexicon: str | None) -> None:
        self.recipe, self._tokenizer_file, self._start = (
            recipe,
            folder.tokenizer,
            open_checkpoint(init) if init else None,
        )
        self.search = dict[str, str]()
        self.start_files = self._start.files if self._start else []
        if lexicon and not init and recipe.head.kind != "ctc":
            raise UsageError("only CTC models turn phones into words; use --lexicon with tdnn-lstm or a -ctc recipe")
        if not (start := self._start):
            return
        settings = json.loads(start.files[-1].read_bytes()) if len(start.files) > 1 else {}
        if settings.get("model_type") != "harken" or settings["head"]["kind"] != "ctc":
            raise UsageError(f"{init}: mmi and smbr need a CTC model that harken trained, as by tdnn-lstm")
        self.search = read_stored(start.files[0].parent)
        phones, written = start.tokenizer.units == "phones", b"".join(start.tokenizer.spellings.values()).decode()
        if phones and not (lexicon or "lexicon" in self.search):
            raise UsageError(f"{init}: writes phones; give its lexicon with --lexicon")
        if lexicon and not phones:
            raise UsageError(f"{init}: does not write phones, so it takes no lexicon")
        config, plain = native.read_config(settings), written == written.lower() and not set("?!।") & set(written)
        units = replace(recipe.units, normalize=phones or plain)
        self.recipe = replace(recipe, encoder=config.encoder, head=config.head, units=units)

    @property
    def writes_phones(self) -> bool:
        return bool(self._start and self._start.tokenizer.units == "phones")

    def learn_units(self, corpora: Sequence[Examples], phones: bool) -> None:
        if self._start:
            text = self._start.files[0].with_name("tokenizer.json").read_text("utf-8")
        else:
            text = learn_units(
                lambda: (example.label for example in chain(*corpora)), self.recipe.units, phones
            ).to_str()
        write_lines(self._tokenizer_file, [text.strip()])

    @cached_property
    def _tokenizer(self) -> tokenizers.Tokenizer:
        return tokenizers.Tokenizer.from_file(str(self._tokenizer_file))

    @property
    def _config(self) -> native.ModelConfig:
        return native.ModelConfig(self.recipe.encoder, self.recipe.head, self._tokenizer.get_vocab_size())

    @cached_property
    def _alphabet(self) -> set[str]:
        return set("".join(piece for piece, token in self._tokenizer.get_vocab().items() if token > UNKNOWN))

    def find_unknown_marks(self, example: Example) -> list[str]:
        has_phones = isinstance(self._tokenizer.model, tokenizers.models.WordLevel)
        return [] if has_phones else find_unknown_marks(example.label, self._alphabet)

    def tokens(self, example: Example) -> list[int]:
        return list(self._tokenizer.encode(remove_marks(example.label, self.find_unknown_marks(example))).ids)

    def objection(self, example: Example) -> RowError | None:
        recipe, head, tokens = self.recipe, self.recipe.head, self.tokens(example)
        if UNKNOWN in tokens:
            return example.error("unknown token", "has a letter or a phone that the model lacks")
        frames = recipe.encoder.frames(int(example.seconds * SAMPLE_RATE / recipe.data.paces[1]))
        if head.kind == "ctc" or recipe.objective.ctc_weight:
            needed = ctc_frames(tokens) + bool(head.durations)
        else:
            needed = len(tokens) if recipe.objective.modified_probability else -(-len(tokens) // head.max_symbols)
        places = native.DECODER_CONTEXT - 1 if head.decoder_layers else len(tokens)
        return (
            too_long(example, recipe.data.longest)
            or too_many(example, tokens, max(needed, 2), frames, "frames")
            or too_many(example, tokens, len(tokens), places, "places")
        )

    def build(self) -> Model:
        model = native.build(self._config)
        if self._start:
            model.load_state_dict(dict(self._start.weights()))
        if model.decoder and not self.recipe.objective.attention_weight:
            model.decoder.requires_grad_(False)
        return model

    def write(self, folder: Path, weights: dict[str, Tensor]) -> None:
        weights = dict(self._start.weights()) | weights if self._start else weights
        native.write(folder, self._config, weights, self._tokenizer_file.read_text("utf-8"))
