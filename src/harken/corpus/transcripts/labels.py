"""Speaker labels. Whether `Name:` is a label or speech depends on the other lines of its file."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

_NAME = r"(?:[^\W_]|\+(?=\d))[^:：\[\]<>!?\"“”\t]{0,59}?"
_LABEL = re.compile(
    rf"""
      \[(?P<bracketed>{_NAME})\]\ ?[:：]\s*
    | (?P<emphasis>\*\*|__)(?P<emphasized>{_NAME})(?:[:：](?P=emphasis)|(?P=emphasis)[:：])\s*
    | (?P<plain>{_NAME})\s?(?:：\s*|:(?:\s+|$)|(?<!\d):(?=[^\W\d_])|:(?=[A-Z]))
    """,
    re.VERBOSE,
)
_BRACKETED_LABEL = re.compile(r"[\[(]((?:speaker|spk|channel)[ _]?\w{1,3})[\])]:?\s*", re.IGNORECASE)
_CHANNEL = re.compile(r"channel (\d+)", re.IGNORECASE)
_ROLE = re.compile(
    r"""
    (?:(?:unknown|unidentified|male|female)\ )?
    (?: speaker | spk | interviewer | interviewee | respondent | participant | moderator | narrator | caller
      | sprecher(?:in)? | locuteur | intervenant | hablante | orador
      | ผู้พูด | ผู้สัมภาษณ์ | বক্তা | 说话人 | 发言人 | 話者 | 화자
    )(?:[\ _]?\#?(?:\d{1,3}|[A-Z]))?
    """,
    re.IGNORECASE | re.VERBOSE,
)
# What meeting software shows for a participant without a name: an address, a phone number or a device.
_ACCOUNT_NAME = re.compile(r"[\w.+-]+@[\w-]+\.[\w.]+|\+?\d[\d ()*-]{7,}\d|(?:\S+ )?i(?:Phone|Pad)")
_QUALIFIER = re.compile(r"\s*[(（][^()（）]*[)）]")
_NAME_PARTICLES = frozenset("al bin da de del der di dos du el la le van von y".split())
_MAX_NAME_WORDS = 5
_MAX_UNCASED_NAME_LETTERS = 24

# Words that introduce speech with a colon, and are nobody's name.
_INTRODUCTION = re.compile(
    r"""
    (?: notes? | n\.?b\.? | p\.?s\.? | warning | caution | important | attention | remember | reminder | example | tip
      | hint | update | summary | conclusion | result | problem | solution | reason | fact | definition | question
      | answer | listen | look | first(?:ly)? | second(?:ly)? | third(?:ly)? | finally | next | also | again | one | two
      | three | yes | no | okay | ok | well | so | now | today | tomorrow | breaking | error | source | quote | https?
      | (?:step|chapter|part|rule|lesson|number|section|day|item|option|tip|question|example|phase|act|scene)\ \w+
      | at | by | until | till | around | about | from | to | before | after | since
      | nota | hinweis | achtung | beispiel | remarque | exemple | ejemplo | หมายเหตุ | 注意 | 例如
      | merke | fazit | bref | résultat | ojo | atención | attenzione | внимание | примечание
    )
    | (?:i|he|she|we|they|you|it|er|sie|ich|wir|il|elle|je|él|ella|он|она|я)\ (?:(?-i:[a-zà-ÿа-я]).*|\w{3,}ed)
    | .*\b(?: said | says | asked | replied | wrote | added | answered | shouted | whispered | thought | explained
      | is | are | was | this | follows | sagte | fragte | dit | dijo | dice | preguntó | disse | zei | berkata
      | сказала? | спросила? | বললেন | বলল | বলেন | বলেছেন | कहा | पूछा | گفت )
    | .*(?:ว่า|คือ|[说說道问問是]|表示|指出|认为|認為|强调|如下|言った|했다) | .*告[诉訴].* | [وف]?(?:قال|أضاف)ت?(?:\ .*)?
    """,
    re.IGNORECASE | re.VERBOSE,
)
_PHONETIC_TEXT = re.compile("[ŋ\u0250-\u02af\u02c8\u02e5-\u02e9]|[aeiouáéíóúàèìòù]:[a-z]")

_MIN_DIALOGUE_FRACTION = 0.1  # Of the paragraphs or cues. With fewer labels, colons are taken for punctuation.
_FULLY_LABELLED_FRACTION = 0.8  # From here on, a label need not look like a name: meeting software shows any text.
_MAX_TITLE_LINES = 5


class Label(NamedTuple):
    name: str
    speech: str
    """The rest of the line."""


class Line(NamedTuple):
    text: str
    starts_block: bool
    """Whether it is the first line of a cue or a paragraph."""
    follows_marker: bool = False
    """Whether `>>`, a dash or a time code before it shows that a turn may start here."""


def parse_channel(name: str | None) -> int | None:
    """Return the number in a label such as `Channel 2`, or None for any other `name`."""
    match = _CHANNEL.fullmatch(name or "")
    return int(match[1]) if match else None


def remove_qualifier(name: str) -> str:
    """Return `name` without a remark in parentheses, such as `(off screen)` or `(she/her)`."""
    return _QUALIFIER.sub("", name).strip() or name


def is_role(name: str) -> bool:
    """Return whether `name` is a generic label, such as `Speaker 1` or `Interviewer`."""
    return _ROLE.fullmatch(remove_qualifier(name)) is not None


def is_name(name: str) -> bool:
    """Return whether `name` is written as a person's name is: a few words, none in lower case."""
    bare_name = remove_qualifier(name)
    if _ACCOUNT_NAME.fullmatch(bare_name):
        return True
    words = bare_name.split()
    if not 0 < len(words) <= _MAX_NAME_WORDS or not bare_name[0].isalpha() or _INTRODUCTION.fullmatch(bare_name):
        return False
    if bare_name.lower() == bare_name.upper():
        return len(bare_name) <= _MAX_UNCASED_NAME_LETTERS
    return not any(word.islower() and word not in _NAME_PARTICLES for word in words)


def find_labels(lines: Sequence[Line], *, is_caption: bool) -> list[Label | None]:
    """Return, for each of `lines`, the speaker label with which it starts, or None."""
    candidates = _remove_length_marks(lines, [_match_label(line.text) for line in lines])
    counts = Counter(label.name for label in candidates if label)
    block_labels = [label for line, label in zip(lines, candidates, strict=True) if line.starts_block]
    is_fully_labelled = _is_fully_labelled(block_labels, counts, is_caption=is_caption)
    is_dialogue = is_fully_labelled or (
        _is_dialogue(candidates, len(block_labels)) and not _has_only_clause_colons(lines, candidates)
    )
    # If so, a colon on a later line of a cue or paragraph is punctuation.
    has_one_turn_per_block = (
        is_fully_labelled
        and len(block_labels) > 1
        and all(
            line.starts_block for line, label in zip(lines, candidates, strict=True) if label and counts[label.name] > 1
        )
    )

    def is_label(line: Line, label: Label) -> bool:
        if is_role(label.name) or parse_channel(label.name) is not None:
            is_common_noun = label.name.isalpha() and label.name.istitle() and label.speech[:1].islower()
            return not is_common_noun or is_caption or line is lines[0] or counts.total() > 1
        if not is_name(label.name):
            return is_fully_labelled and line.starts_block and not _INTRODUCTION.fullmatch(label.name)
        if line.follows_marker or (is_caption and label.name.isupper() and not label.speech.isupper()):
            return True
        is_continuation = has_one_turn_per_block and not line.starts_block and counts[label.name] == 1
        return is_dialogue and not is_continuation

    return [label if label and is_label(line, label) else None for line, label in zip(lines, candidates, strict=True)]


def _match_label(text: str) -> Label | None:
    if match := _BRACKETED_LABEL.match(text):
        return Label(match[1], text[match.end() :])
    if (":" in text or "：" in text) and (match := _LABEL.match(text)):
        name = match["bracketed"] or match["emphasized"] or match["plain"]
        return Label(name.strip(), text[match.end() :])
    return None


def _remove_length_marks(lines: Sequence[Line], candidates: Sequence[Label | None]) -> list[Label | None]:
    """Return `candidates` without those whose colon marks a long vowel, as in `Niá:wen` or `ta: ŋɛ`."""
    labelled = [(line, label) for line, label in zip(lines, candidates, strict=True) if label]
    if len(labelled) == len(lines) and not any(label.speech for _, label in labelled):
        return [label if label and is_role(label.name) else None for label in candidates]  # A word list.
    is_phonetic = any(_PHONETIC_TEXT.search(label.speech) or _PHONETIC_TEXT.search(label.name) for _, label in labelled)
    spaced_names = {label.name for line, label in labelled if line.text.startswith(f"{label.name}: ")}
    unspaced_names = [label.name for _, label in labelled if label.speech and label.name not in spaced_names]
    has_word_internal_marks = is_phonetic or all(map(_ends_with_vowel, unspaced_names))

    def is_length_mark(line: Line, label: Label) -> bool:
        name = label.name
        if not (line.text.startswith(f"{name}:") and _ends_with_vowel(name) and label.speech[:1].islower()):
            return False
        return (is_phonetic and name.islower()) if name in spaced_names else has_word_internal_marks

    return [
        None if label and is_length_mark(line, label) else label for line, label in zip(lines, candidates, strict=True)
    ]


def _ends_with_vowel(name: str) -> bool:
    return unicodedata.normalize("NFD", name[-1])[0].lower() in "aeiouɛɔəɨʉɪʊʌæø" and not re.fullmatch("[A-Z]+", name)


def _has_only_clause_colons(lines: Sequence[Line], candidates: Sequence[Label | None]) -> bool:
    """Return whether no name recurs, and each colon is inside a sentence, as in `Brexit: what happens next`."""
    labels = [label for label in candidates if label]
    if len({label.name for label in labels}) < len(labels):
        return False
    if any(is_role(label.name) or not label.speech or label.speech[0].isupper() for label in labels):
        return False
    # In a transcript in lower case, the lines that continue a turn are in lower case too.
    return not any(line.text[:1].islower() for line, label in zip(lines, candidates, strict=True) if not label)


def _is_fully_labelled(block_labels: Sequence[Label | None], counts: Counter[str], *, is_caption: bool) -> bool:
    names = [label.name for label in block_labels if label and not _INTRODUCTION.fullmatch(label.name)]
    if not names or len(names) < _FULLY_LABELLED_FRACTION * len(block_labels):
        return False
    if len(names) == 1:
        return is_caption and is_name(names[0])
    plausible_count = sum(counts[name] > 1 or is_name(name) for name in names)
    return 2 * plausible_count >= len(names)


def _is_dialogue(candidates: Sequence[Label | None], block_count: int) -> bool:
    """Return whether enough of a file's lines, from its start on, begin with a name."""
    names = [label.name if label and (is_name(label.name) or is_role(label.name)) else None for label in candidates]
    counts = Counter(filter(None, names))
    recurring_count = sum(count > 1 for count in counts.values())
    if counts.total() < 2:
        return False
    if names[0] and 2 * recurring_count >= len(counts):
        return True
    if counts.total() < _MIN_DIALOGUE_FRACTION * block_count:
        return False
    if recurring_count >= 2 or (names[0] and (recurring_count or 3 * counts.total() >= block_count)):
        return True
    return any(names[: _MAX_TITLE_LINES + 1]) and 2 * counts.total() >= block_count
