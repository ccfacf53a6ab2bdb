"""Searches: functions from encoder output and a head to tokens."""

from torch import Tensor

from harken.graphs.lattice import Lattice
from harken.models.heads import FrameHead, Head, TransducerHead
from harken.models.model import Model
from harken.models.packing import Packing
from harken.search import ctc, rescoring, transducer
from harken.search.hypothesis import Candidate, Hypothesis, ranked
from harken.search.plan import LATTICE, Plan
from harken.search.transducer_beams import Beams

_LATTICE_MARGIN = 0.5  # Of the search's.


def greedy(head: Head, encoded: Tensor, packing: Packing, max_symbols: int | None = None) -> list[Hypothesis]:
    """The likeliest token at each step, for every clip in packed (frames, width) encoder output."""
    if isinstance(head, FrameHead):
        return ctc.greedy(head, encoded, packing)
    assert isinstance(head, TransducerHead), "an attention head needs a query: see search.attention"
    return transducer.greedy(head, encoded, packing, max_symbols or head.max_symbols)


def search(model: Model, plan: Plan, encoded: Tensor, packing: Packing) -> list[list[Candidate]]:
    """Each clip's candidates, best first."""
    head, guide, s = model.head, plan.guide, plan.settings
    if s.search == "greedy":
        return [[Candidate(tokens)] for tokens in greedy(head, encoded, packing, s.max_symbols)]
    if isinstance(head, FrameHead):
        clips = ctc.log_probabilities(head, encoded, packing)
        if not plan.lexicon:  # Some of the candidates will spell the same text.
            size = max(s.beam_size, s.nbest)
            return [ctc.prefix_beam(clip, head.blank, guide, size, s.beam, 2 * s.nbest or 1) for clip in clips]
        lattices = [ctc.graph_beam(clip, head.blank, plan.lexicon, guide, s.max_states, s.beam) for clip in clips]
    else:
        assert isinstance(head, TransducerHead)
        size = s.max_states if s.search in LATTICE else max(s.beam_size, s.nbest)
        beams = Beams(head, guide, size, s.beam, s.max_symbols or head.max_symbols, s.max_contexts)
        if s.search not in LATTICE:
            each = beams.graves if s.search == "beam" else beams.modified
            return beams.together(list(map(each, packing.lengths)), encoded, packing)
        lattices = beams.together(list(map(beams.fast, packing.lengths)), encoded, packing)
    return [_choose(model, plan, *clip) for clip in zip(lattices, packing.split(encoded), strict=True)]


def _choose(model: Model, plan: Plan, lattice: Lattice, encoded: Tensor) -> list[Candidate]:
    s, second = plan.settings, plan.last_guide is not plan.guide
    lattice = lattice.pruned(_LATTICE_MARGIN * s.beam)
    if second and s.search != "nbest-rescoring":
        lattice = rescoring.rescored(lattice, plan.last_guide).pruned(_LATTICE_MARGIN * s.beam)
    if s.search in ("1best", "fast-beam", "whole-lattice-rescoring") and not s.nbest:
        return [rescoring.read(next(lattice.paths())).candidate]
    readings = rescoring.sampled(lattice, max(s.num_paths, s.nbest), s.nbest_scale)
    candidates = [reading.candidate for reading in readings]
    if second and s.search == "nbest-rescoring":
        candidates = [candidate._replace(guided=plan.last_guide.total(candidate.ids)) for candidate in candidates]
    if model.decoder and s.search == "attention-decoder":
        scores = rescoring.decoder_scores(model.decoder, encoded, [reading.tokens for reading in readings])
        candidates = [c._replace(attention=s.attention_scale * x) for c, x in zip(candidates, scores, strict=True)]
    return ranked(candidates)
