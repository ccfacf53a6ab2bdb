"""The beam searches over a frame head's (frames, tokens) log probabilities."""

from typing import Any

import numpy as np

from harken.kernels.jit import helper, kernel, lookup
from harken.kernels.lattice import IMPOSSIBLE, log_add
from harken.kernels.maths import Array
from harken.kernels.search.guide import STATE, Tables, advance, child, fingerprint
from harken.kernels.search.paths import ARC, FINAL, NONE, REPEAT

PREFIX = np.dtype([(name, "i4") for name in "parent token child sibling slot".split()])
_PATH = np.dtype([("node", "i4"), ("token", "i4"), *((name, "f8") for name in "blank other guided".split())])
_PLACE = np.dtype([("place", "i4"), ("last", "i4"), ("node", "i4")])
_UNFINISHED = -1e3


@lookup
def _find(tree: Array, node: int, token: int) -> int:
    found = tree[node].child
    while found and tree[found].token != token:
        found = tree[found].sibling
    return int(found)


@helper
def _best_first(scores: Array, floor: float) -> Array:
    above = np.flatnonzero(scores >= floor)
    return above[np.argsort(-scores[above])]


@kernel
def prefix_beam(
    scores: Array, blank: int, guide: Tables, start: Array, size: int, margin: float
) -> tuple[Array, Array, Array, Array]:
    """A tree of `PREFIX`es, and the nodes of the last beam with their acoustic and guided scores."""
    tree, nodes, after = np.zeros(len(scores) * size + 1, PREFIX), 1, start.copy()
    # A path has the mass of its alignments that end in a blank, and of the others.
    # Until it is kept, a new one's `node` is its parent's slot.
    beam, states = np.zeros(1, _PATH), start.copy().reshape(1, STATE[0], STATE[1])
    beam[0].token, beam[0].other = blank, IMPOSSIBLE
    paths, totals = np.empty(size * (scores.shape[1] + 1), _PATH), np.empty(size * (scores.shape[1] + 1))
    for frame in scores:
        count, best, likely = len(beam), IMPOSSIBLE, _best_first(frame, frame.max() - margin)
        for slot in range(len(beam)):
            old, new = beam[slot], paths[slot]
            new.node, new.token, new.guided = old.node, old.token, old.guided
            new.blank, new.other = log_add(old.blank, old.other) + frame[blank], old.other + frame[old.token]
            best = max(best, max(new.blank, new.other) + new.guided)
        for slot in range(len(beam)):
            old = beam[slot]
            whole = log_add(old.blank, old.other)
            for token in likely:
                score = (old.blank if token == old.token else whole) + frame[token]
                if token == blank or score + old.guided < best - margin:
                    continue
                found = _find(tree, old.node, token)
                if found and tree[found].slot >= 0:
                    paths[tree[found].slot].other = log_add(paths[tree[found].slot].other, score)
                    continue
                new, count = paths[count], count + 1
                new.node, new.token, new.blank, new.other = slot, token, IMPOSSIBLE, score
                new.guided = old.guided + advance(guide, states[slot], token, after)
                best = max(best, score + new.guided)
        for i in range(count):
            totals[i] = log_add(paths[i].blank, paths[i].other) + paths[i].guided
        for slot in range(len(beam)):
            tree[beam[slot].node].slot = -1
        kept = _best_first(totals[:count], best - margin)[:size]
        next_beam, next_states = paths[kept], np.empty((len(kept), STATE[0], STATE[1]))
        for slot in range(len(kept)):
            new = next_beam[slot]
            if kept[slot] < len(beam):
                next_states[slot] = states[kept[slot]]
            else:
                advance(guide, states[new.node], new.token, next_states[slot])
                parent = beam[new.node].node
                found = _find(tree, parent, new.token)
                if not found:
                    found, nodes = nodes, nodes + 1
                    tree[found].parent, tree[found].token, tree[found].sibling = parent, new.token, tree[parent].child
                    tree[parent].child = found
                new.node = found
            tree[new.node].slot = slot
        beam, states = next_beam, next_states
    last, acoustic, guided = np.empty(len(beam), np.int64), np.empty(len(beam)), np.empty(len(beam))
    for slot in range(len(beam)):
        last[slot], acoustic[slot] = beam[slot].node, log_add(beam[slot].blank, beam[slot].other)
        guided[slot] = beam[slot].guided + advance(guide, states[slot], len(guide.starts) - 2, after)
    return tree[:nodes], last, acoustic, guided


@kernel
def graph_beam(
    scores: Array, blank: int, lexicon: Any, guide: Tables, start: Array, most: int, margin: float
) -> list[Array]:
    """Each frame's `ARC`s of a Viterbi search through CTC's topology, a lexicon's `Tree` and the guide.

    The three are composed as it goes. A state is a place in the lexicon, the last frame's token and a guide's state.
    """
    table, labels, ahead = lexicon
    room = 8 * most + scores.shape[1]  # The best states go first, so what does not fit is not missed.
    arcs, targets, totals = np.empty(room, ARC), np.empty(room, _PLACE), np.empty(room)
    guides, frames = np.empty((room, STATE[0], STATE[1])), []
    states, state_guides, state_totals = np.zeros(1, _PLACE), start.copy().reshape(1, STATE[0], STATE[1]), np.zeros(1)
    states[0].last, nodes = blank, 1
    for t in range(len(scores)):
        count, best, order = 0, IMPOSSIBLE, np.argsort(-scores[t])
        for slot in range(len(states)):
            old = states[slot]
            for token in order:
                score = state_totals[slot] + scores[t, token]
                if score < best - margin:
                    break
                stays = token == blank or token == old.last
                place = old.place if stays else child(table, old.place, token)
                if not (stays or place):
                    continue
                # Each of the place's labels is written and leads back to the root. The choice before them writes none.
                first, goes_on = table[place, 2], stays or table[place, 1] < table[place + 1, 1]
                for choice in range(first - goes_on, first if stays else table[place + 1, 2]):
                    if count == room:
                        break
                    arc, new = arcs[count], targets[count]
                    arc.source, arc.frame, arc.acoustic = old.node, t, scores[t, token]
                    arc.token, new.last = NONE if token == blank else REPEAT if stays else token, token
                    if choice < first:
                        arc.label, arc.guided, new.place = NONE, ahead[place] - ahead[old.place], place
                        guides[count] = state_guides[slot]
                    else:
                        gain = advance(guide, state_guides[slot], labels[choice], guides[count])
                        arc.label, arc.guided, new.place = labels[choice], gain - ahead[old.place], 0
                    totals[count] = score + arc.guided
                    best = max(best, totals[count])
                    count += totals[count] >= best - margin
        likely, known = _best_first(totals[:count], best - margin), {np.int64(0): np.int64(0) for _ in range(0)}
        firsts, used = np.empty(min(most, len(likely)), np.int64), np.zeros(len(likely), np.bool_)
        for rank in range(len(likely)):
            i = likely[rank]
            key = (fingerprint(guides[i]) * 2862933555777941757 + targets[i].place) * 1000003 + targets[i].last
            if key not in known and len(known) < most:
                firsts[len(known)], targets[i].node = i, nodes + len(known)
                known[key] = np.int64(len(known))
            if key in known:
                arcs[i].target, used[rank] = nodes + known[key], True
        frames.append(arcs[likely[used]])
        firsts, nodes = firsts[: len(known)], nodes + len(known)
        states, state_guides, state_totals = targets[firsts], guides[firsts], totals[firsts]
    for slot in range(len(states)):
        arc = arcs[slot]
        arc.source, arc.target, arc.frame, arc.token, arc.label = states[slot].node, nodes, len(scores), NONE, FINAL
        gain = advance(guide, state_guides[slot], len(guide.starts) - 2, guides[0])
        arc.acoustic, arc.guided = _UNFINISHED if states[slot].place else 0, gain - ahead[states[slot].place]
    frames.append(arcs[: len(states)])
    return frames
