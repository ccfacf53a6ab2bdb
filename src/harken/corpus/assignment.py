"""Assignment of rows to train, dev and test sets that share no speaker, audio or sentence, where that is possible."""

import heapq
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

from harken.corpus.copies import DisjointSets
from harken.options import SplitOptions

SPLITS = ("train", "dev", "test")
UNUSED = "unused"
_FEWEST_SENTENCES = 20  # A set cut down to fewer says little about a model.
_MAX_ATTEMPTS = 5
_ANY_DIALECT = ""  # Every group has it, so that covering it makes a set non-empty.

type _Fractions = dict[str, float]
"""For each held-out set, its requested fraction of the audio."""


class Item(NamedTuple):
    """What splitting knows of an utterance. Unknown speakers and sentences are each unlike any other."""

    seconds: float
    speaker: Hashable
    sentence: Hashable
    dialect: str | None = None
    audio: Hashable = None
    """Equal for rows that share audio; None if the row shares none."""


def assign(items: Sequence[Item], options: SplitOptions) -> list[str]:
    """Return the name of the set of each of `items`. The sets overlap only if no disjoint split was found."""
    fractions = {name: fraction for name, fraction in (("test", options.test), ("dev", options.dev)) if fraction}
    rng = random.Random(options.seed)
    names = _assign_disjoint_speakers(items, fractions, rng, may_drop_copies=not options.share_sentences)
    if not _has_every_set(names, fractions):
        names = _assign_shared_speakers(items, fractions, rng)
    if options.share_sentences:
        return names
    return _separate_sentences(items, names, fractions, rng)


def find_missing_dialects(
    items: Sequence[Item], names: Sequence[str], set_names: Iterable[str]
) -> dict[str, list[str]]:
    """Map each dialect of `items` to those of `set_names` that have no row of it, if there are any."""
    covered = set(zip((item.dialect for item in items), names, strict=True))
    dialects = sorted({item.dialect for item in items if item.dialect})
    missing_sets = defaultdict[str, list[str]](list)
    for name in set_names:
        for dialect in dialects:
            if (dialect, name) not in covered:
                missing_sets[dialect].append(name)
    return dict(missing_sets)


def _has_every_set(names: Sequence[str], fractions: _Fractions) -> bool:
    return {"train", *fractions} <= set(names)


def _has_usable_sizes(items: Sequence[Item], names: Sequence[str], fractions: _Fractions) -> bool:
    seconds = _totals(items, names)
    min_train_fraction = min(0.5, 0.9 - sum(fractions.values()))
    return _has_every_set(names, fractions) and seconds["train"] >= min_train_fraction * sum(seconds.values())


def _count_gaps(items: Sequence[Item], names: Sequence[str], fractions: _Fractions) -> tuple[bool, int]:
    """Return whether a set is empty, and how many pairs of a dialect and a set have no row. Less is better."""
    missing_sets = find_missing_dialects(items, names, ("train", *fractions))
    return not _has_every_set(names, fractions), sum(map(len, missing_sets.values()))


def _merge_by_audio(items: Sequence[Item], keys: Iterable[Hashable]) -> list[int]:
    """Return a group for each of `items`, such that items with equal `keys` or shared audio are in one group."""
    groups = DisjointSets(len(items))
    groups.merge_equal_keys(keys)
    groups.merge_equal_keys(item.audio for item in items)
    return [groups.find_root(index) for index in range(len(items))]


def _assign_disjoint_speakers(
    items: Sequence[Item], fractions: _Fractions, rng: random.Random, *, may_drop_copies: bool
) -> list[str]:
    """Keep speakers who share audio together. If that leaves a gap, try leaving the copies unused instead."""
    groups = _merge_by_audio(items, (item.speaker for item in items))
    merged_items = [item._replace(speaker=group) for item, group in zip(items, groups, strict=True)]
    candidates = [_assign_speakers(merged_items, fractions, rng)]
    has_merged_speakers = len(set(groups)) < len({item.speaker for item in items})
    is_imperfect = any(_count_gaps(items, candidates[0], fractions)) or not _has_usable_sizes(
        items, candidates[0], fractions
    )
    if may_drop_copies and has_merged_speakers and is_imperfect:
        candidates.append(_drop_copies(items, _assign_speakers(items, fractions, rng)))
    best = min(
        candidates,
        key=lambda names: (_count_gaps(items, names, fractions), not _has_usable_sizes(items, names, fractions)),
    )
    if _has_every_set(best, fractions) or not has_merged_speakers:
        return best
    return _assign_speakers(items, fractions, rng)  # Audio is shared, but speakers need not be.


def _assign_speakers(items: Sequence[Item], fractions: _Fractions, rng: random.Random) -> list[str]:
    """Put each speaker in one set, and each dialect in every set for which it has a speaker."""
    speaker_counts = Counter(dialect for dialect, _ in {(item.dialect, item.speaker) for item in items} if dialect)
    unavoidable_gap_count = sum(max(0, 1 + len(fractions) - count) for count in speaker_counts.values())
    candidates = []
    for _ in range(_MAX_ATTEMPTS):  # Filling gaps is greedy, and can fail if speakers have several dialects.
        names = _fill_gaps(items, _by_speaker(items, fractions, rng), fractions)
        candidates.append(names)
        if _count_gaps(items, names, fractions)[1] <= unavoidable_gap_count:
            break
    return min(candidates, key=lambda names: _count_gaps(items, names, fractions))


def _fill_gaps(items: Sequence[Item], names: list[str], fractions: _Fractions) -> list[str]:
    """Move speakers into the sets that are empty or lack their dialect, from sets that can spare them."""
    set_by_speaker = {item.speaker: name for item, name in zip(items, names, strict=True)}
    seconds = _totals(items, (item.speaker for item in items))
    dialects_by_speaker = {speaker: {_ANY_DIALECT} for speaker in set_by_speaker}
    for item in items:
        dialects_by_speaker[item.speaker].add(item.dialect or _ANY_DIALECT)
    speakers_by_dialect = defaultdict[str, list[Hashable]](list)
    speaker_counts = Counter[tuple[str, str]]()
    for speaker, dialects in dialects_by_speaker.items():
        for dialect in dialects:
            speakers_by_dialect[dialect].append(speaker)
            speaker_counts[dialect, set_by_speaker[speaker]] += 1

    def can_move(speaker: Hashable) -> bool:
        return all(speaker_counts[dialect, set_by_speaker[speaker]] > 1 for dialect in dialects_by_speaker[speaker])

    for name in ("train", *fractions):
        for dialect in sorted(speakers_by_dialect, key=lambda dialect: (len(speakers_by_dialect[dialect]), dialect)):
            if speaker_counts[dialect, name]:
                continue
            candidates = sorted(filter(can_move, speakers_by_dialect[dialect]), key=seconds.__getitem__)
            if not candidates:
                continue
            held_out = [speaker for speaker in candidates if set_by_speaker[speaker] != "train"]
            speaker = candidates[-1] if name == "train" else (held_out or candidates)[0]
            for moved_dialect in dialects_by_speaker[speaker]:
                speaker_counts[moved_dialect, set_by_speaker[speaker]] -= 1
                speaker_counts[moved_dialect, name] += 1
            set_by_speaker[speaker] = name
    return [set_by_speaker[item.speaker] for item in items]


def _drop_copies(items: Sequence[Item], names: list[str]) -> list[str]:
    """Leave audio that is in several sets in the first of test, dev and train that has it."""
    owners: dict[Hashable, str] = {}
    for item, name in zip(items, names, strict=True):
        owners[item.audio] = max(name, owners.get(item.audio, name), key=SPLITS.index)
    return [
        name if item.audio is None or owners[item.audio] == name else UNUSED
        for item, name in zip(items, names, strict=True)
    ]


def _assign_shared_speakers(items: Sequence[Item], fractions: _Fractions, rng: random.Random) -> list[str]:
    """For too few speakers: let dev and test share theirs, or else all sets. Audio and sentences stay apart."""
    groups = _merge_by_audio(items, map(_sentence, items))
    merged_items = [item._replace(sentence=group) for item, group in zip(items, groups, strict=True)]
    held_out_fraction = sum(fractions.values())
    names = _by_speaker(items, {"test": held_out_fraction}, rng)
    if len(fractions) > 1:
        indexes = [index for index, name in enumerate(names) if name == "test"]
        dev_fraction = {"dev": fractions["dev"] / held_out_fraction}
        halves = _hold_out([merged_items[index] for index in indexes], dev_fraction, rng, _sentence)
        for index, half in zip(indexes, halves, strict=True):
            names[index] = "dev" if half == "dev" else "test"
    if _has_usable_sizes(items, names, fractions):
        return names
    row_indexes = range(len(items))
    for keys in (groups, _merge_by_audio(items, row_indexes), row_indexes):
        names = _assign_speakers(
            [item._replace(speaker=key, sentence=key) for item, key in zip(items, keys, strict=True)], fractions, rng
        )
        if _has_usable_sizes(items, names, fractions):
            break
    return names


def _separate_sentences(
    items: Sequence[Item], names: list[str], fractions: _Fractions, rng: random.Random
) -> list[str]:
    """Return `names` with UNUSED for the rows whose sentence belongs to another set, unless that costs too much."""
    total_seconds = sum(item.seconds for item in items)
    budgets = {name: fraction * total_seconds for name, fraction in fractions.items()}
    separated_names = _part_sentences(items, names, budgets, rng)
    seconds_before = _totals(items, names)
    seconds_after = _totals(items, separated_names)
    sentence_counts = Counter(name for name, _ in set(zip(separated_names, map(_sentence, items), strict=True)))
    for name in fractions:
        if seconds_after[name] < seconds_before[name] / 2 and sentence_counts[name] < _FEWEST_SENTENCES:
            return names
    if _has_usable_sizes(items, names, fractions):
        keeps_train = _has_usable_sizes(items, separated_names, fractions)
    else:
        keeps_train = seconds_after["train"] >= seconds_before["train"] / 2
    has_new_gaps = _count_gaps(items, separated_names, fractions) > _count_gaps(items, names, fractions)
    return separated_names if keeps_train and not has_new_gaps else names


def _sentence(item: Item) -> Hashable:
    return item.sentence


def _totals(items: Iterable[Item], keys: Iterable[Hashable]) -> dict[Hashable, float]:
    totals = defaultdict[Hashable, float](float)
    for item, key in zip(items, keys, strict=True):
        totals[key] += item.seconds
    return totals


def find_shared_keys(keys: Iterable[Hashable], names: Sequence[str]) -> set[Hashable]:
    """Return the `keys` that occur in more than one set, according to the parallel `names`."""
    firsts: dict[Hashable, str] = {}
    return {
        key for key, name in zip(keys, names, strict=True) if name != UNUSED and firsts.setdefault(key, name) != name
    }


def _by_speaker(items: Sequence[Item], shares: dict[str, float], rng: random.Random) -> list[str]:
    """Each dialect that has speakers to spare gets its own share of every set."""
    dialects = {item.speaker: item.dialect for item in items}
    voices, strata = Counter(dialects.values()), defaultdict(list)
    for i, item in enumerate(items):
        dialect = dialects[item.speaker]
        strata[dialect if voices[dialect] >= 2 + 2 * len(shares) else None].append(i)
    names = ["train"] * len(items)
    for members in strata.values():
        if len(strata) == 1 or len({items[i].speaker for i in members}) > 2 * len(shares):
            chosen = _hold_out([items[i] for i in members], shares, rng, lambda item: item.speaker)
            for i, name in zip(members, chosen, strict=True):
                names[i] = name
    return names


def _hold_out(
    items: Sequence[Item], shares: dict[str, float], rng: random.Random, group_of: Callable[[Item], Hashable]
) -> list[str]:
    """Fill each set with whole groups: at random, but first those whose sentences it already has."""
    sizes = _totals(items, map(group_of, items))
    said, saying = defaultdict(list), defaultdict(list)
    for item in items:
        said[group_of(item)].append(item.sentence)
        saying[item.sentence].append(group_of(item))
    groups, names = list(sizes), dict[Hashable, str]()
    rng.shuffle(groups)
    ranks = {group: rank for rank, group in enumerate(groups)}
    for name, share in shares.items():
        room, sentences, overlap = share * sum(sizes.values()), set[Hashable](), Counter[Hashable]()
        queue, slack = [(0.0, rank) for rank in range(len(groups))], room / 4
        while queue and room > 0:
            group = groups[heapq.heappop(queue)[1]]
            if group in names or sizes[group] > room + slack:
                continue
            names[group], room = name, room - sizes[group]
            others = Counter(other for sentence in set(said[group]) - sentences for other in saying[sentence])
            sentences.update(said[group])
            overlap.update(others)
            for other in others.keys() - {group}:
                heapq.heappush(queue, (-overlap[other] / len(said[other]), ranks[other]))
        left = [group for group in groups if group not in names]
        if room > 3 * slack and len(left) > 1:  # Hardly anything fitted: take the smallest group that did not.
            names[min(left, key=sizes.__getitem__)] = name
    return [names.get(group_of(item), "train") for item in items]


def _part_sentences(
    items: Sequence[Item], names: list[str], budgets: dict[str, float], rng: random.Random
) -> list[str]:
    """Give each contested sentence to one set, and leave its other readings unused.

    A held-out set takes those that cost training least, until it has half its audio or has cost its own size.
    """
    contested = find_shared_keys(map(_sentence, items), names)
    seconds = _totals(items, zip(map(_sentence, items), names, strict=True))
    order = list(dict.fromkeys(item.sentence for item in items if item.sentence in contested))
    rng.shuffle(order)
    sizes, owners = _totals(items, names), dict[Hashable, str]()
    for name, budget in budgets.items():
        own = [sentence for sentence in order if seconds[sentence, name]]
        spare = sum(seconds[sentence, name] for sentence in own) - sizes[name] / 2
        for sentence in sorted(own, key=lambda sentence: seconds[sentence, "train"] / seconds[sentence, name]):
            cost = seconds[sentence, "train"]
            if sentence not in owners and cost <= budget and (spare > 0 or not cost):
                owners[sentence], budget, spare = name, budget - cost, spare - seconds[sentence, name]
    # A held-out set that would lose a dialect takes one of its sentences, whatever that costs.
    covered = {
        (item.dialect, name)
        for item, name in zip(items, names, strict=True)
        if item.sentence not in contested or owners.get(item.sentence) == name
    }
    for item, name in zip(items, names, strict=True):
        if item.dialect and name in budgets and (item.dialect, name) not in covered and item.sentence not in owners:
            owners[item.sentence] = name
            covered.add((item.dialect, name))
    return [
        name if item.sentence not in contested or owners.get(item.sentence, "train") == name else UNUSED
        for item, name in zip(items, names, strict=True)
    ]
