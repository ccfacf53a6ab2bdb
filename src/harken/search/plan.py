"""From the options, a model's own settings and the defaults, to one search with all that it needs."""

import logging
import threading
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from typing import Any

from harken.errors import InputError, UsageError
from harken.graphs.lexicon import Tree
from harken.graphs.ngram import MARKS, Ngram
from harken.models.heads import FrameHead, TransducerHead
from harken.models.loading import blaming
from harken.models.model import Checkpoint, Model
from harken.options import SearchOptions
from harken.search import sources
from harken.search.applicability import LATTICE as LATTICE, MAX_ATTENTION_BEAM_SIZE, RESCORING, check_options_apply
from harken.search.guide import Guide
from harken.search.hotwords import Alphabet, Spellings, build_spellings, restore_spellings
from harken.text.folding import fold
from harken.text.tokenizer import Spelled, Tokenizer

_DEFAULTS: dict[str, Any] = dict(beam=12, max_contexts=8, num_paths=100, nbest_scale=0.5, attention_scale=0.3, nbest=0)
# A model that writes subwords has learned much of its language, and wants less advice than one that spells.
_BY_KIND: dict[str, dict[str, Any]] = {
    "phones": dict(lm_scale=0.7, word_bonus=1.5, hotword_bonus=0.5),
    "letters": dict(lm_scale=0.9, word_bonus=0.3, hotword_bonus=0.7, beam_size=32, beam=10),
    "subwords": dict(lm_scale=0.25, word_bonus=0.8, hotword_bonus=0.75, beam_size=16),
    "transducer": dict(lm_scale=0.12, word_bonus=0.6, hotword_bonus=0.75, beam_size=4),
    "attention": dict(lm_scale=0.08, word_bonus=0, hotword_bonus=0.5, beam_size=5),
}
_UNKNOWN_LETTER = 1.5  # In the n-gram's units, for each letter of a word that it lacks.
_FORBIDDEN = 1e3
_MAX_NAMED_HOTWORDS = 10
_LM_SAMPLE_WORD_COUNT = 1000
_normalize_nfc = partial(unicodedata.normalize, "NFC")


@dataclass(frozen=True, eq=False)
class Plan:
    """`settings` has every field of `SearchOptions` filled in. `labels` spell what the search finds."""

    settings: Any
    labels: Tokenizer
    guide: Guide
    last_guide: Guide
    """That of the last pass."""
    lexicon: Tree | None = None
    spellings: Spellings = field(default_factory=dict)
    """Of the hotwords whose typed form the search does not determine, such as PyTorch or Node.js."""

    def words(self, ids: Sequence[int]) -> Iterator[Spelled]:
        words = self.labels.words(ids)
        return iter(restore_spellings(words, self.spellings)) if self.spellings else words


class Planner:
    """Plans for one model. It is safe to call from several threads."""

    def __init__(self, name: str, model: Model, checkpoint: Checkpoint) -> None:
        self._name, self._model, self._tokenizer = name, model, checkpoint.tokenizer
        self._end = checkpoint.conventions.end if checkpoint.conventions else None
        self._load_search_defaults = checkpoint.load_search_defaults
        self._stored = sources.StoredSettings([*checkpoint.outer_directories, checkpoint.files[0].parent])
        self.has_fallback = False
        """Whether speech in a script that this model lacks goes to another model."""
        self._lock, self._made = threading.RLock(), lru_cache(4)(self._make)
        self._guide, self._tree = lru_cache(4)(self._new_guide), lru_cache(2)(self._new_tree)
        self._check_lm = lru_cache(4)(self._check_lm_vocabulary)
        self._match_hotwords = lru_cache(4)(self._find_matched_forms)

    def __call__(self, options: SearchOptions) -> Plan:
        """Raises if the model cannot do as asked."""
        settings = self._settle(options)
        check_options_apply(options, settings, self._name, self.kind)
        files = [(key, getattr(settings, key)) for key in sources.FILES]
        stamps = {key: sources.stamp(path, key) for key, path in files if path and not isinstance(path, tuple)}
        with self._lock:
            return self._made(settings, **stamps)

    @property
    def stored(self) -> dict[str, Any]:
        """The fields of `SearchOptions` that the model's directories set."""
        return self._stored.get_settings()

    @property
    def kind(self) -> str:
        if not isinstance(self._model.head, FrameHead):
            return "transducer" if isinstance(self._model.head, TransducerHead) else "attention"
        return self._tokenizer.units

    def with_stored(self, options: SearchOptions) -> SearchOptions:
        """Return `options`, completed by the model's stored settings and by any language model published with it."""
        stored = dict(self.stored)
        if stored.get("search") == "greedy":  # It only switches off a published language model.
            del stored["search"]
        elif not options.lm and "lm" not in stored and options.search != "greedy":
            with self._lock:
                stored = self.published_settings | stored
        return SearchOptions(**stored | options.given)

    @cached_property
    def published_settings(self) -> dict[str, Any]:
        """The search options for a language model that is published with the weights."""
        with blaming(self._name):
            return SearchOptions(**self._load_search_defaults()).given

    @cached_property
    def _alphabet(self) -> Alphabet:
        return Alphabet(self._tokenizer)

    def _settle(self, options: SearchOptions) -> SearchOptions:
        if options.search == "greedy":
            return SearchOptions(search="greedy", max_symbols=options.max_symbols or self.stored.get("max_symbols"))
        chosen = self.with_stored(options)
        has_lm, is_rescoring = chosen.lm or chosen.rescore_lm, chosen.search in RESCORING
        if not has_lm and (options.lm_scale or options.word_bonus or chosen.search.endswith("rescoring")):
            raise UsageError("--lm-scale, --word-bonus and the rescoring searches need --lm")
        if options.rescore_lm and not is_rescoring and chosen.search != "auto":
            raise UsageError(f"--rescore-lm is for the searches {', '.join(RESCORING)}")
        if options.hotword_bonus and chosen.hotwords is None:
            raise UsageError("--hotword-bonus needs --hotwords")
        wanted = chosen.needs_beam or (chosen.beam_size or 1) > 1
        if chosen.search == "auto" and not wanted:
            return replace(chosen, search="greedy")
        defaults = _DEFAULTS | _BY_KIND[self.kind]
        search = self._search(chosen)
        if search in LATTICE:
            defaults |= dict(beam=20, max_states=64 if self.kind == "transducer" else 1000)
        elif chosen.hotwords and self.kind == "transducer":  # Hotwords that come to nothing take up room meanwhile.
            defaults |= dict(beam_size=8)
        filled = {key: value for key, value in defaults.items() if getattr(chosen, key) is None}
        if self.kind == "attention" and (chosen.beam_size or 0) > MAX_ATTENTION_BEAM_SIZE:  # It may have been stored.
            filled["beam_size"] = MAX_ATTENTION_BEAM_SIZE
        return replace(chosen, search=search, **filled)  # type: ignore[arg-type]

    def _search(self, chosen: SearchOptions) -> str:
        head, search, kind = self._model.head, chosen.search, self.kind
        if search == "auto" and chosen.rescore_lm:
            search = "whole-lattice-rescoring"
        if search == "attention-decoder" and not self._model.decoder:
            raise UsageError(f"{self._name} has no attention decoder to rescore with; conformer-ctc trains one")
        if isinstance(head, FrameHead):
            if kind == "phones" and not chosen.lexicon:
                raise UsageError(f"{self._name} writes phones, so any search but greedy needs --lexicon")
            if search in ("modified-beam", "fast-beam"):
                raise UsageError(f"{search} is for transducers; {self._name} takes beam, 1best and the n-best searches")
            return search if search in LATTICE else "1best" if chosen.lexicon else "beam"
        if chosen.lexicon:
            raise UsageError(f"a lexicon is for CTC models, and {self._name} is none")
        if search in LATTICE and (not isinstance(head, TransducerHead) or head.durations):
            raise UsageError(f"{search} needs a lattice, which {self._name} cannot make; it takes beam")
        if isinstance(head, TransducerHead) and search in ("auto", "beam"):
            one_a_frame = search == "auto" and (chosen.max_symbols or head.max_symbols) == 1
            return "modified-beam" if head.durations or one_a_frame else "beam"
        return "beam" if kind == "attention" else search

    def _make(self, settings: Any, **stamps: sources.Stamp) -> Plan:
        is_stored = settings.hotwords == self.stored.get("hotwords")
        phone_lexicon = stamps.get("lexicon") if self.kind == "phones" else None
        matched_forms = self._match_hotwords(
            stamps.get("hotwords") or settings.hotwords or (), phone_lexicon, is_stored
        )
        hotwords = tuple(matched_forms.values())
        lexicon, graph = stamps.get("lexicon"), isinstance(self._model.head, FrameHead) and settings.search in LATTICE

        def weighted(lm: sources.Stamp | None) -> tuple[Tokenizer, Guide]:
            labels, guide = self._guide(lm, hotwords, lexicon)
            scale = settings.lm_scale or 0
            # A graph has only its own words. A lexicon of phones sees to that by itself.
            unknown = _FORBIDDEN if graph and self.kind != "phones" else scale * _UNKNOWN_LETTER
            bonuses = {name: getattr(settings, name) or 0 for name in ("word_bonus", "hotword_bonus")}
            return labels, guide.weighted(lm_scale=scale, unknown_cost=unknown, **bonuses)

        labels, guide = weighted(stamps.get("lm"))
        last = weighted(stamps["rescore_lm"])[1] if "rescore_lm" in stamps and settings.search in RESCORING else guide
        tree = None
        if graph:
            tree = self._tree(lexicon, self._guide(stamps.get("lm"), hotwords, lexicon)[1])
            tree = tree._replace(ahead=settings.lm_scale * tree.ahead)
        return Plan(settings, labels, guide, last, tree, build_spellings(matched_forms))

    def _find_matched_forms(self, source: Any, phone_lexicon: sources.Stamp | None, is_stored: bool) -> dict[str, str]:
        """Return, for each hotword of the file or tuple `source`, the text that the search is to match.

        One that the model cannot write is an error. If the model itself stores it, it is skipped with a warning.
        """
        is_file = bool(source) and not isinstance(source[0], str)
        known_words = None
        if source and phone_lexicon:
            known_words = {part for word in sources.lexicon(phone_lexicon, True) for part in fold(word).split()}
        matched_forms, problems, delegated = {}, [], []
        for entry in sources.hotwords(source) if is_file else source:
            hotword = " ".join(_normalize_nfc(entry).split())
            if known_words is None:
                matched_form = self._alphabet.simplify(hotword)
                missing = self._alphabet.find_missing(matched_form)
            else:
                matched_form = hotword
                missing = " ".join(word for word in fold(hotword).split() if word not in known_words)
            if missing and self.has_fallback and any(map(str.isalpha, missing)):
                delegated.append(repr(hotword))
            elif missing:
                problems.append(f"{hotword!r} (its {'lexicon' if known_words else 'vocabulary'} lacks {missing!r})")
            elif hotword:
                matched_forms[hotword] = matched_form
        logger = logging.getLogger("harken")
        if delegated:
            logger.info(
                "%s cannot write %s, so only speech that goes to Whisper gets these hotwords",
                self._name,
                _join_names(delegated),
            )
        if problems:
            location = f"{source[0]}: " if is_file else ""
            message = f"{location}{self._name} cannot write the hotword {_join_names(problems)}"
            if not is_stored:
                raise UsageError(f"{message}; remove it, spell it as it is spoken, or use a Whisper model")
            logger.warning("%s; it is skipped", message)
        return matched_forms

    def _check_lm_vocabulary(self, lm: sources.Stamp) -> None:
        """Warn if the model cannot write most words of the n-gram, which is then for another script or unit."""
        words = sources.ngram(lm).words[len(MARKS) :]
        sample = words[:: max(1, len(words) // _LM_SAMPLE_WORD_COUNT)]
        unwritable = [word for word in sample if self._alphabet.find_missing(word)]
        if 2 * len(unwritable) > len(sample):
            message = "%s: %s cannot write most of its words, such as %r; it is for another language or model"
            logging.getLogger("harken").warning(message, lm[0], self._name, unwritable[len(unwritable) // 2])

    def _new_guide(
        self, lm: sources.Stamp | None, hotwords: tuple[str, ...], lexicon: sources.Stamp | None
    ) -> tuple[Tokenizer, Guide]:
        labels, size, phones = self._tokenizer, self._model.head.vocabulary, self.kind == "phones"
        words = list(sources.lexicon(lexicon, phones)) if lexicon else None
        if words and phones:
            labels, size = Tokenizer(dict(enumerate(words)), lambda word: f" {word} ".encode()), len(words)
        if lm and not phones and not self.has_fallback:
            self._check_lm(lm)
        ngram = sources.ngram(lm) if lm else Ngram.uniform(words) if words else None
        return labels, Guide(labels, size, ngram, hotwords, self._end, words)

    def _new_tree(self, lexicon: sources.Stamp | None, guide: Guide) -> Tree:
        """Unless the tokens are phones, each is its own label."""
        if not lexicon or self.kind != "phones":
            tokens = range(self._model.head.vocabulary)
            return Tree.of([[token] for token in tokens], tokens, [0] * len(tokens))
        ids = {
            _normalize_nfc(spelling.decode().strip()): token for token, spelling in self._tokenizer.spellings.items()
        }
        entries = [
            ([ids.get(phone, -1) for phone in _normalize_nfc(way).split()], label, guide.unigram(word))
            for label, (word, ways) in enumerate(sources.lexicon(lexicon, True).items())
            for way in ways
        ]
        usable = [entry for entry in entries if -1 not in entry[0]]
        if 2 * len(usable) < len(entries):
            known = " ".join(sorted(ids)).strip()
            raise InputError(f"{lexicon[0]}: most of its words have phones that {self._name} lacks; it has {known}")
        return Tree.of(*zip(*usable, strict=True))


def _join_names(names: list[str]) -> str:
    remainder = f" and {len(names) - _MAX_NAMED_HOTWORDS} more" if len(names) > _MAX_NAMED_HOTWORDS else ""
    return ", ".join(names[:_MAX_NAMED_HOTWORDS]) + remainder
