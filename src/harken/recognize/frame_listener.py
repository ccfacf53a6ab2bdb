"""Listening with a model that writes as it goes through the frames: CTC and transducer heads."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, compress, groupby, islice
from typing import NamedTuple

import torch
from torch import Tensor

from harken.audio import SAMPLE_RATE
from harken.audio.chunks import Chunk, Lengths
from harken.errors import UsageError
from harken.languages import CODES
from harken.models import long_form, presets
from harken.models.model import Checkpoint, Model
from harken.models.packing import Packing
from harken.models.streaming import StreamingEncoder, chunk_frames
from harken.options import TranscribeOptions
from harken.recognize.alphabet_constraint import AlphabetConstraint
from harken.recognize.decoded_word import DecodedWord, to_absolute_times
from harken.recognize.hallucinations import remove_hallucinations, remove_unspoken_chunk
from harken.recognize.hearing import Stretch, missed
from harken.recognize.passage import Passage
from harken.search import search
from harken.search.plan import Plan, Planner
from harken.text.scripts import can_write

LENGTHS = Lengths(7, 15, 20)
_SILENCE = int(0.4 * SAMPLE_RATE)


class _Part(NamedTuple):
    passage: Passage
    plan: Plan
    model: Model
    """For the search: the listener's own, or one with masked tokens."""
    chunk: Chunk
    words: list[DecodedWord]


class FrameListener:
    def __init__(self, name: str, model: Model, checkpoint: Checkpoint, on_cpu: bool) -> None:
        self.name, self.model, self.checkpoint, self.tokenizer = name, model, checkpoint, checkpoint.tokenizer
        self.plan = Planner(name, model, checkpoint)
        self.display_name = presets.get_display_name(name)
        self._constraint = AlphabetConstraint(model, self.tokenizer, self.display_name)
        self._batch_samples = SAMPLE_RATE * (60 if on_cpu else 600)
        self._streams, self._on_cpu = bool(chunk_frames(model)), on_cpu

    def check(self, options: TranscribeOptions, chosen: bool) -> None:
        self.plan(options)
        if options.one_pass and not long_form.is_conformer(self.model):
            raise UsageError(f"--one-pass is for FastConformers, such as parakeet, and {self.name} is none")
        if self._streams and (options.context or options.global_token):
            raise UsageError(f"{self.name} was trained to stream, so its attention cannot be changed")
        if not chosen:
            return
        if options.task == "translate" or options.prompt:
            raise UsageError(f"{self.name} cannot translate or take a prompt; a Whisper model can")
        for code in options.languages:
            if code in CODES and not can_write(code, self.tokenizer.letters):
                raise UsageError(f"{self.name} cannot write the script of the language {code}; try -m auto")

    def lengths(self, options: TranscribeOptions) -> Lengths:
        return Lengths(480, 600, 600, trimmed=False) if self._streams else LENGTHS

    def load(self, passage: Passage) -> float:
        return passage.samples / self._batch_samples

    def hear(self, passages: Sequence[Passage]) -> None:
        for passage, words_by_chunk in zip(passages, self.listen(passages), strict=True):
            languages = self._constraint.get_languages(passage.options.languages, words_by_chunk)
            for chunk, words in zip(passage.chunks, words_by_chunk, strict=True):
                if languages and not (self._streams or passage.options.one_pass):
                    words = self._constrain_chunk(passage, chunk, words, languages)
                passage.warnings += self._constraint.list_warnings(chunk, words, passage.options.languages)
                passage.words += to_absolute_times(chunk, words, self.display_name)

    def _constrain_chunk(
        self, passage: Passage, chunk: Chunk, words: list[DecodedWord], languages: tuple[str, ...]
    ) -> list[DecodedWord]:
        """Return `words`, or decode `chunk` again within the alphabets of `languages` if they stray from them."""
        is_given = bool(passage.options.languages)
        masked_model = self._constraint.create_masked_model(chunk, words, languages, is_given=is_given)
        if masked_model is None:
            return words
        request = Passage([chunk], passage.options)
        ((words,),) = self.listen([request], masked_model)
        start, end = round(chunk.time(0), 3), round(chunk.time(len(chunk.samples)), 3)
        passage.nbest = [entry for entry in passage.nbest if not start <= entry.start < end] + request.nbest
        passage.warnings.append(
            f"{self.display_name} took some speech for another language than {', '.join(languages)}, so its text "
            "was restricted to that alphabet and may be wrong; the default model uses Whisper for such speech"
        )
        return words

    def listen(self, passages: Sequence[Passage], model: Model | None = None) -> list[list[list[DecodedWord]]]:
        """The words of each passage's chunks. Speech that gave none is tried again: alone, and then in halves.

        `model` replaces the listener's own in the search.
        """
        plans = {passage: self.plan(passage.options) for passage in passages}
        parts = [
            _Part(passage, plans[passage], model or self.model, chunk, [])
            for passage in passages
            for chunk in passage.chunks
        ]
        wholes = [Stretch.whole(number, part.chunk) for number, part in enumerate(parts)]

        def gaps() -> list[Stretch]:
            pairs = zip(wholes, parts, strict=True)
            return [gap for whole, part in pairs for gap in missed(whole, part.words, bool(part.words))]

        at_once = [part.passage.options.one_pass and not self._streams for part in parts]
        self._add([whole for whole in wholes if not at_once[whole.number]], parts, 0)
        for _, channel in groupby(compress(wholes, at_once), lambda whole: parts[whole.number].passage.source):
            self._add_at_once(list(channel), parts)
        if not self._streams:  # Or its text would differ from that of a live stream.
            self._add(gaps(), parts, _SILENCE)
            self._add([half for gap in gaps() if gap.seconds > 2 for half in gap.halves()], parts, _SILENCE)
        # A streaming model's text must equal that of a live stream, which cannot look ahead.
        remove = remove_unspoken_chunk if self._streams else remove_hallucinations
        words = iter(remove(part.chunk, part.words) for part in parts)
        return [[next(words) for _ in passage.chunks] for passage in passages]

    def _add(self, stretches: list[Stretch], parts: list[_Part], silence: int) -> None:
        for batch in self._batches(stretches, parts):
            self._read(batch, parts, silence, *self._encode(batch, silence))

    def _encode(self, batch: list[Stretch], silence: int) -> tuple[Tensor, Packing]:
        if not (self._streams and self._on_cpu):
            return self.model.encode([stretch.samples(silence) for stretch in batch])
        # As a live stream does, for int8 would make much of any difference in rounding.
        clips = [torch.cat(StreamingEncoder(self.model).push(stretch.chunk.samples, last=True)) for stretch in batch]
        return torch.cat(clips), Packing(tuple(map(len, clips)))

    def _batches(self, stretches: list[Stretch], parts: list[_Part]) -> Iterator[list[Stretch]]:
        ends = accumulate(stretch.end - stretch.start for stretch in stretches)
        alike = groupby(
            stretches, lambda stretch: (parts[stretch.number].plan, next(ends) // (3 * self._batch_samples))
        )
        return (list(batch) for _, batch in alike)

    def _add_at_once(self, wholes: list[Stretch], parts: list[_Part]) -> None:
        """The encoder takes all of a channel. The search still goes by chunk, so that it cannot stay lost."""
        first, total = parts[wholes[0].number], sum(whole.end for whole in wholes)
        model = long_form.limited(self.model, first.passage.options.context, first.passage.options.global_token)
        encoded, packing = long_form.encode_as_one(model, (whole.samples() for whole in wholes))
        clips = iter(packing.split(encoded))
        for batch in self._batches(wholes, parts):
            own = list(islice(clips, len(batch)))
            self._read(batch, parts, 0, torch.cat(own), Packing(tuple(map(len, own))))
        first.passage.longest_pass = total

    def _read(self, batch: list[Stretch], parts: list[_Part], silence: int, encoded: Tensor, packing: Packing) -> None:
        _, plan, model, _, _ = parts[batch[0].number]
        for stretch, candidates in zip(batch, search(model, plan, encoded, packing), strict=True):
            passage, _, _, _, words = parts[stretch.number]
            words += stretch.words(candidates[0].tokens, plan, self.model.stride, silence)
            words.sort(key=lambda word: word.start)
            passage.nbest += stretch.nbest(candidates, plan) if candidates[0].tokens or not silence else []
            passage.longest_pass = max(passage.longest_pass, stretch.end - stretch.start)
