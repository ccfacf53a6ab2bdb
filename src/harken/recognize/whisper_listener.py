"""Listening with Whisper, whose decoder is free to loop, to stop early, to change script and to invent."""

import re
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from torch import Tensor

from harken.audio import SAMPLE_RATE, WINDOW
from harken.audio.chunks import Chunk, Lengths
from harken.errors import UsageError
from harken.models import presets
from harken.models.model import Checkpoint, Model
from harken.models.transformer import AttentionHead, Memory
from harken.options import TranscribeOptions
from harken.recognize.decoded_word import DecodedWord, to_absolute_times
from harken.recognize.hallucinations import attach_stray_words, remove_hallucinations
from harken.recognize.hearing import Stretch, missed
from harken.recognize.language_decision import LanguageProbabilities
from harken.recognize.passage import Passage
from harken.recognize.whisper_language import choose_languages
from harken.search.attention import Decoded, Query, first_probabilities, search, without_stutter
from harken.search.hypothesis import Token
from harken.search.plan import Planner
from harken.search.scorers import Forbidden, Scorer, WithinScripts
from harken.text.scripts import BRAHMIC, is_mostly_latin, respelled, scripts_of

_TEMPERATURES = (0.2, 0.5, 0.8)
_SURE, _DOUBTFUL = -0.3, -1.0  # Mean log probabilities.
_NO_SPEECH = 0.6
_ORDERLY = 0.8
# So much speech without words is decoded again. Whisper skips short phrases mostly in scripts that cost many tokens.
_MIN_SKIPPED_SECONDS = 2.0
_MIN_SKIPPED_SECONDS_COSTLY_SCRIPT = 1.0
_MIN_GAP_SECONDS = 0.67
_LEAST_SPEECH, _LONGEST_TOKEN = 0.15, 1.2
_LONGEST_PROMPT = 200
# Whisper spells most scripts byte by byte, and its tokens for a window then run out before 30 s do.
_WINDOWS = dict.fromkeys("Latin Cyrillic Greek Arabic Hebrew Han Hangul".split(), 30) | {"Thai": 20, "Devanagari": 15}
_SHORT_WINDOW = 10
_LANGUAGE_TEST_TOKENS = 40
_MIN_TOKEN_FRAMES = 4  # 80 ms of speech after a pause is the token itself, however long the speech before the pause.
_SIMPLIFIED_PROMPT = "这是一段普通话的录音。"
_TRADITIONAL_PROMPT = "這是一段國語的錄音。"
_TRADITIONAL_TAG = re.compile(r"(zh|cmn|chinese|mandarin)[-_ (]+(tw|hk|mo|hant|traditional|taiwan)", re.IGNORECASE)


class _WindowResult(NamedTuple):
    decoded: Decoded
    temperature: float
    no_speech_probability: float


class WhisperListener:
    def __init__(self, name: str, model: Model, checkpoint: Checkpoint, on_cpu: bool) -> None:
        tokenizer, conventions = checkpoint.tokenizer, checkpoint.conventions
        assert isinstance(model.head, AttentionHead) and conventions
        self.name, self.model, self.checkpoint, self.head = name, model, checkpoint, model.head
        self.tokenizer, self.conventions, self.plan = tokenizer, conventions, Planner(name, model, checkpoint)
        self.display_name = presets.get_display_name(name)
        self._forbidden = Forbidden(conventions.never, conventions.never_first)
        self._within = cache(partial(WithinScripts, tokenizer))
        # Windows share each reading of the decoder's weights, but each needs its own keys and values.
        size = self.head.config.layers * self.head.config.width
        self._batch = max(2, min(4, 100_000 // size)) if on_cpu else 16

    def check(self, options: TranscribeOptions, chosen: bool) -> None:
        self.plan(options)
        if options.one_pass:
            raise UsageError(f"--one-pass is for FastConformers, such as parakeet, and {self.name} is none")
        if options.task == "translate" and not self.conventions.languages:
            raise UsageError(f"{self.name} knows only English, and cannot translate; try -m auto")
        for code in options.languages if not self._is_tuned_for_others(options) else ():
            if code not in (self.conventions.languages or ["en"]):
                raise UsageError(f"{self.name} does not know the language {code}; try -m auto")

    def lengths(self, options: TranscribeOptions) -> Lengths:
        longest = _longest(self._given_language(options))
        return Lengths(0.75 * longest, longest, longest)

    def load(self, passage: Passage) -> float:
        return 1 / self._batch

    def identify(self, chunk: Chunk) -> LanguageProbabilities:
        memory = self._remember([Stretch.whole(0, chunk)])
        return self._odds(first_probabilities(self.head, memory, self.conventions.start)[0])

    def hear(self, passages: Sequence[Passage]) -> None:
        wholes = [Stretch.whole(number, Chunk.joined(passage.chunks)) for number, passage in enumerate(passages)]
        heard = [list[DecodedWord]() for _ in passages]
        for passage in passages:
            passage.language = passage.language or self._given_language(passage.options)
            if passage.language:
                passage.report()
        self._add(wholes, passages, heard)
        # A translation's words do not follow the speech closely enough to show what was left out.
        spoken = [
            whole for whole in wholes if passages[whole.number].options.task == "transcribe" and heard[whole.number]
        ]
        gaps = [
            gap for whole in spoken for gap in _skipped(whole, heard[whole.number], passages[whole.number].language)
        ]
        self._add(gaps, passages, heard)
        for passage, whole, words in zip(passages, wholes, heard, strict=True):
            script = "".join(self._scripts(passage)[:1])
            words = [word._replace(text=text) for word in words if (text := respelled(word.text, script))]
            words = attach_stray_words(whole.chunk, remove_hallucinations(whole.chunk, words, _LEAST_SPEECH))
            passage.words = to_absolute_times(whole.chunk, words, self.display_name, passage.language)

    def _is_tuned_for_others(self, options: TranscribeOptions) -> bool:
        """A language that Whisper lacks is taught to it under the name of a near one."""
        known = self.conventions.languages
        return bool(known and self.conventions.language) and known.keys().isdisjoint(options.languages)

    def _given_language(self, options: TranscribeOptions) -> str | None:
        if not options.languages or self._is_tuned_for_others(options):
            return self.conventions.language
        return options.languages[0] if len(options.languages) == 1 else None

    def _remember(self, stretches: Sequence[Stretch]) -> Memory:
        return self.head.remember(*self.model.encode([stretch.samples() for stretch in stretches]))

    def _odds(self, probabilities: Tensor) -> LanguageProbabilities:
        languages = self.conventions.languages
        return dict(zip(languages, probabilities[list(languages.values())].tolist(), strict=True))

    def _add(self, stretches: list[Stretch], passages: Sequence[Passage], heard: list[list[DecodedWord]]) -> None:
        """Hear each stretch: in halves if it is too long for its language, or if it fails whole."""
        queue = deque(stretches)
        while queue:
            batch = list[Stretch]()
            while queue and len(batch) < self._batch:
                if (stretch := queue.popleft()).seconds > _longest(passages[stretch.number].likely_language):
                    queue += stretch.halves()
                else:
                    batch.append(stretch)
            owners = [passages[stretch.number] for stretch in batch]
            for stretch, passage, result in zip(batch, owners, self._decode(batch, owners), strict=True):
                passage.longest_pass = max(passage.longest_pass, stretch.end - stretch.start)
                if result is None:
                    queue += stretch.halves()
                    continue
                tokens = [_without_pauses(token, stretch, self.model.stride) for token in result.decoded.tokens]
                plan, script = self.plan(passage.options), "".join(self._scripts(passage)[:1])
                passage.nbest += stretch.nbest(result.decoded.candidates, plan, script) if tokens else []
                heard[stretch.number] += [
                    word._replace(temperature=result.temperature, no_speech_probability=result.no_speech_probability)
                    for word in stretch.words(tokens, plan, self.model.stride)
                ]
                heard[stretch.number].sort(key=lambda word: word.start)

    def _decode(self, batch: list[Stretch], owners: list[Passage]) -> list[_WindowResult | None]:
        """None for a stretch that is better heard in halves."""
        if not batch:
            return []
        memory = self._remember(batch)
        first = first_probabilities(self.head, memory, self.conventions.start)
        if not all(passage.language for passage in owners):
            probabilities = [self._odds(row) for row in first]
            choose_languages(owners, probabilities, partial(self._score_languages, batch, memory))
        queries = [self._query(stretch, passage) for stretch, passage in zip(batch, owners, strict=True)]
        results: list[Decoded | None] = [None] * len(batch)
        temperatures = [0.0] * len(batch)
        for temperature in (*_TEMPERATURES, None):
            for i, found in enumerate(search(self.head, memory, queries)):
                query, queries[i] = queries[i], None
                if not (found and query) or (not results[i] and _is_better_halved(found, batch[i].seconds, owners[i])):
                    continue
                silent = first[i, self.conventions.no_speech] > _NO_SPEECH and batch[i].speech_seconds < 1
                if silent and found.mean_log_probability < _DOUBTFUL:
                    results[i] = found._replace(tokens=[])
                    continue
                merit = partial(self._merit, owners[i])
                results[i] = best = max(filter(None, [results[i], found]), key=merit)
                if best is found:
                    temperatures[i] = query.temperature
                if not merit(best)[0] and query.scorers != (strict := self._scorers(owners[i], latin=False)):
                    queries[i] = replace(query, scorers=strict)
                elif temperature and merit(best)[2:] < (True, _DOUBTFUL):
                    queries[i] = replace(query, beam=1, temperature=temperature, guide=None)
            if not any(queries):
                break
        no_speech_probabilities = first[:, self.conventions.no_speech].tolist()
        return [
            result and _WindowResult(without_stutter(result), temperature, no_speech_probability)
            for result, temperature, no_speech_probability in zip(
                results, temperatures, no_speech_probabilities, strict=True
            )
        ]

    def _score_languages(self, batch: list[Stretch], memory: Memory, languages: list[str | None]) -> list[float]:
        """Return the mean log probability of the start of each window's transcript in its entry of `languages`."""
        queries: list[Query | None] = []
        for stretch, language in zip(batch, languages, strict=True):
            if language is None:
                queries.append(None)
                continue
            prefix = self.conventions.prefix(language, "transcribe")
            scorers = self._scorers(Passage([], TranscribeOptions(), language=language))
            frame_count = -(-(stretch.end - stretch.start) // self.model.stride)
            queries.append(Query(prefix, self.conventions.end, frame_count, scorers, limit=_LANGUAGE_TEST_TOKENS))
        # A repetition loop has a high probability, but is no evidence for its language.
        return [
            result.mean_log_probability if result and result.outcome != "loop" else 2 * _DOUBTFUL
            for result in search(self.head, memory, queries)
        ]

    def _merit(self, passage: Passage, result: Decoded) -> tuple[bool, bool, bool, float]:
        text = b"".join(self.tokenizer.spelling(token.id) for token in result.tokens).decode(errors="ignore")
        ended, likelihood = result.outcome == "ended", result.mean_log_probability
        astray = self._scripts(passage) and is_mostly_latin(text) and not (ended and likelihood > _SURE)
        return not astray, any(map(str.isalnum, text)), ended, likelihood

    def _query(self, stretch: Stretch, passage: Passage) -> Query | None:
        options, seconds = passage.options, stretch.seconds
        if seconds > _longest(passage.language):
            return None
        assert self.tokenizer.encode
        prompt_text = options.prompt or self._get_script_prompt(passage)
        prompt = self.tokenizer.encode(f" {prompt_text.strip()}")[-_LONGEST_PROMPT:] if prompt_text else ()
        prefix = self.conventions.prefix(passage.language, options.task, prompt)
        frames = -(-(stretch.end - stretch.start) // self.model.stride)
        limit = int(20 + seconds * 450 / _longest(passage.language))  # Well above the fastest speech.
        query, plan = (
            Query(prefix, self.conventions.end, frames, self._scorers(passage), limit=limit),
            self.plan(options),
        )
        if (settings := plan.settings).search == "greedy":
            return query
        guide = None if plan.guide.is_empty else plan.guide
        return replace(query, beam=max(settings.beam_size, settings.nbest), guide=guide, margin=settings.beam)

    def _get_script_prompt(self, passage: Passage) -> str | None:
        """Return a prompt that keeps Mandarin in one script, which a stock Whisper picks anew for each window."""
        options = passage.options
        if passage.language != "zh" or options.task != "transcribe" or self.display_name not in presets.PRESETS:
            return None
        return _TRADITIONAL_PROMPT if _TRADITIONAL_TAG.search(options.language or "") else _SIMPLIFIED_PROMPT

    def _scripts(self, passage: Passage) -> tuple[str, ...]:
        """Those that the text is kept to, if any. A model may have been tuned under another language's token."""
        scripts, tuned = scripts_of(passage.language), passage.language == self.conventions.language
        return () if "Latin" in scripts or passage.options.task == "translate" or tuned else scripts

    def _scorers(self, passage: Passage, latin: bool = True) -> list[Scorer]:
        """Speakers of any language say some words that are written in Latin letters."""
        scripts = self._scripts(passage)
        # Whisper often hears a language of India well and writes it in a neighbour's script. That is respelled.
        scripts = BRAHMIC if scripts and scripts[0] in BRAHMIC else scripts
        return [self._forbidden, *([self._within(scripts + ("Latin",) * latin)] if scripts else [])]


def _is_better_halved(result: Decoded, seconds: float, passage: Passage) -> bool:
    """Whisper cannot count repeats: it adds some, or writes one for several. In shorter stretches it need not."""
    strayed = result.order < _ORDERLY and passage.options.task == "transcribe"
    return (seconds > 3 and result.outcome != "ended") or (seconds > 4.5 and (strayed or bool(result.repeats(6, 2))))


def _longest(language: str | None) -> int:
    return _WINDOWS.get(scripts_of(language)[0], _SHORT_WINDOW)


def _without_pauses(token: Token, stretch: Stretch, stride: int) -> Token:
    """Attention gives every frame to some token, so a token takes in the pause or the missed speech before it."""
    times = stretch.start + stride * np.arange(token.start, token.end)
    loudness = np.array([stretch.chunk.samples[time : time + stride].std() for time in times])
    audible = loudness > 0.03 * loudness.max(initial=0)  # The detector is slow to notice a short pause.
    speech = token.start + np.flatnonzero(audible & (stretch.chunk.speech[times // WINDOW] > 0.35))
    if len(speech):
        runs = np.split(speech, 1 + np.flatnonzero(np.diff(speech) > 6))
        min_run_frames = min(max(map(len, runs)) / 3, _MIN_TOKEN_FRAMES)
        run = next(run for run in reversed(runs) if len(run) >= min_run_frames)
        token = token._replace(start=max(token.start, int(run[0]) - 2), end=int(run[-1]) + 1)
    return token._replace(start=max(token.start, token.end - int(_LONGEST_TOKEN * SAMPLE_RATE / stride)))


def _skipped(whole: Stretch, words: list[DecodedWord], language: str | None) -> list[Stretch]:
    """Speech that got no words. A lone word in the midst of it belongs elsewhere, and is removed to be heard again."""
    gaps: list[Stretch] = []
    for gap in missed(whole, words, _MIN_GAP_SECONDS):
        if (
            gaps
            and sum(gaps[-1].end <= word.start < gap.start for word in words) == 1
            and gap.start - gaps[-1].end < 2 * SAMPLE_RATE
        ):
            gap = gap._replace(start=gaps.pop().start)
        gaps.append(gap)
    is_costly_script = _longest(language) < _WINDOWS["Latin"]
    min_seconds = _MIN_SKIPPED_SECONDS_COSTLY_SCRIPT if is_costly_script else _MIN_SKIPPED_SECONDS
    gaps = [gap for gap in gaps if gap.speech_seconds > min_seconds]
    words[:] = [word for word in words if not any(gap.start < word.start < gap.end for gap in gaps)]
    return gaps
