"""Vocabularies: what bytes each token stands for, and which tokens make each word."""

import json
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

from harken.errors import ModelError
from harken.text.segment import printed_words
from harken.text.unknown_letters import restore_letter

PHONEME_TOKENIZER = "Wav2Vec2PhonemeCTCTokenizer"
_CONTEXT_TOKENS = 12
_CONTROL = re.compile(r"<\|.*\|>|<(unk|pad|blank|/?s)>|\[(UNK|PAD)\]")
_BYTE = re.compile(r"<0x([0-9A-F]{2})>")
# GPT-2's byte pairs write the bytes that do not print as the characters from U+0100 on.
_UNPRINTED = dict(enumerate((*range(33), *range(127, 161), 173), 256))


class Spelled(NamedTuple):
    """A word, and the positions of its tokens less those of any punctuation after it.

    Models emit such marks during the pause that follows, so they say nothing of the word's time.
    """

    text: str
    positions: range
    spaced: bool


class Tokenizer:
    """`spell` gives the bytes of a piece. `special` has the ids of control tokens, and `encode` turns text into ids."""

    def __init__(
        self,
        pieces: Mapping[int, str],
        spell: Callable[[str], bytes],
        special: Mapping[str, int] | None = None,
        encode: Callable[[str], list[int]] | None = None,
    ) -> None:
        self.pieces, self._spell, self.special, self.encode = pieces, spell, special or {}, encode
        self._silent = set(self.special.values())

    def spelling(self, token: int) -> bytes:
        piece = self.pieces.get(token, "")
        return b"" if not piece or token in self._silent or _CONTROL.fullmatch(piece) else self._spell(piece)

    @cached_property
    def spellings(self) -> dict[int, bytes]:
        return {token: self.spelling(token) for token in self.pieces}

    @cached_property
    def letters(self) -> str:
        return "".join(filter(str.isalpha, set(b" ".join(self.spellings.values()).decode(errors="ignore"))))

    @cached_property
    def units(self) -> Literal["phones", "letters", "subwords"]:
        """Phones are written as words, so none of their tokens goes on with a word."""
        pieces = [spelling.decode(errors="ignore") for spelling in self.spellings.values() if spelling]
        if all(piece.startswith(" ") for piece in pieces):
            return "phones"
        return "letters" if all(len(piece) < 2 for piece in pieces) else "subwords"

    def _spell_tokens(self, ids: Sequence[int]) -> list[bytes]:
        """Return the bytes of each token. An unknown token gets the letter that its context implies, if any."""
        pieces = [self.spelling(token) for token in ids]
        for index, token in enumerate(ids):
            if self.pieces.get(token) == "<unk>":
                before = b"".join(pieces[max(0, index - _CONTEXT_TOKENS) : index]).decode(errors="ignore")
                after = b"".join(pieces[index + 1 : index + 1 + _CONTEXT_TOKENS]).decode(errors="ignore")
                pieces[index] = restore_letter(before, after, self.letters).encode()
        return pieces

    def words(self, ids: Sequence[int]) -> Iterator[Spelled]:
        characters, owners = list[str](), list[tuple[int, int]]()  # Each character's first and last token.
        pieces = self._spell_tokens(ids)
        positions, at = [position for position, piece in enumerate(pieces) for _ in piece], 0
        for character in b"".join(pieces).decode(errors="surrogateescape"):
            start, at = at, at + len(character.encode(errors="surrogateescape"))
            category = unicodedata.category(character)
            while category[0] == "M" and characters and characters[-1].isspace():  # A mark belongs to its letter.
                del characters[-1], owners[-1]
            if category != "Cs":  # Bytes that make no character.
                characters.append(character)
                owners.append((positions[start], positions[at - 1]))
        text = "".join(characters)
        for start, end, spaced in printed_words(text):
            last = next((i for i in range(end - 1, start, -1) if unicodedata.category(text[i])[0] != "P"), start)
            yield Spelled(text[start:end], range(owners[start][0], owners[last][1] + 1), spaced)


def sentence_piece(piece: str) -> bytes:
    return bytes.fromhex(byte[1]) if (byte := _BYTE.fullmatch(piece)) else piece.replace("▁", " ").encode()


def _byte_pair(piece: str) -> bytes:
    try:
        return piece.translate(_UNPRINTED).encode("latin-1")
    except UnicodeEncodeError:  # A token that was added as plain text.
        return piece.encode()


def _json(path: Path, required: bool = True) -> Any:
    try:
        return json.loads(path.read_bytes()) if required or path.exists() else {}
    except ValueError as error:
        raise ValueError(f"{path.name}: {error}") from error


def _vocabulary(folder: Path, name: str) -> dict[str, int]:
    """From a tokenizer.json, or from a vocab.json and the tokens added to it."""
    stored = _json(folder / name)
    if name == "vocab.json":
        return dict(stored | _json(folder / "added_tokens.json", required=False))
    return _extract_vocabulary(stored)


def _extract_vocabulary(stored: dict[str, Any]) -> dict[str, int]:
    listed = stored["model"]["vocab"]
    pieces = listed if isinstance(listed, dict) else {piece: token for token, (piece, _) in enumerate(listed)}
    return pieces | {added["content"]: added["id"] for added in stored["added_tokens"]}


def _inverted(vocabulary: Mapping[str, int]) -> dict[int, str]:
    return dict(zip(vocabulary.values(), vocabulary, strict=True))


def read_sentence_pieces(folder: Path) -> Tokenizer:
    stored = _json(folder / "tokenizer.json")
    for part in ("model", "pre_tokenizer", "decoder"):
        if (part_type := (stored.get(part) or {}).get("type")) in ("ByteLevel", "WordPiece", "BPEDecoder"):
            raise ValueError(
                f"its tokenizer.json has a {part_type} {part}, and only SentencePiece pieces are supported"
            )
    return Tokenizer(_inverted(_extract_vocabulary(stored)), sentence_piece)


def read_byte_pairs(folder: Path) -> Tokenizer:
    name = "tokenizer.json" if (folder / "tokenizer.json").exists() else "vocab.json"
    vocabulary = _vocabulary(folder, name)

    @cache
    def encoder() -> Any:
        import tokenizers

        if name == "tokenizer.json":
            return tokenizers.Tokenizer.from_file(str(folder / name))
        if not (folder / "merges.txt").exists():
            raise ModelError(f"{folder}: the model lacks merges.txt, which a prompt needs")
        return tokenizers.ByteLevelBPETokenizer(str(folder / name), str(folder / "merges.txt"))

    def encode(text: str) -> list[int]:
        text = text.encode(errors="ignore").decode()
        ids = encoder().encode(text.replace("<|", "< |"), add_special_tokens=False).ids  # Text stays text.
        return list(ids)

    special = {piece: token for piece, token in vocabulary.items() if piece[:2] == "<|" and piece[-2:] == "|>"}
    return Tokenizer(_inverted(vocabulary), _byte_pair, special, encode)


def read_characters(folder: Path, settings: Mapping[str, Any]) -> Tokenizer:
    """A CTC vocabulary as transformers saves it, with the settings of its tokenizer_config.json."""
    vocabulary = _vocabulary(folder, "vocab.json")
    if not all(isinstance(token, int) for token in vocabulary.values()):
        raise ValueError("vocab.json holds several languages' vocabularies, which is not supported")
    roles = {"word_delimiter": "|", "pad": "<pad>", "unk": "<unk>", "bos": "<s>", "eos": "</s>"}
    for role in roles:
        named = settings.get(f"{role}_token") or roles[role]
        roles[role] = named["content"] if isinstance(named, dict) else named
    delimiter = roles.pop("word_delimiter")

    is_phonemic = settings.get("tokenizer_class") == PHONEME_TOKENIZER

    def spell(piece: str) -> bytes:
        if is_phonemic:  # Each phone is written as a word, and word boundaries are omitted.
            return b"" if piece == delimiter else f" {piece}".encode()
        text = settings.get("replace_word_delimiter_char", " ") if piece == delimiter else piece
        return (text.lower() if settings.get("do_lower_case") else text).encode()

    special = {role: vocabulary[piece] for role, piece in roles.items() if piece in vocabulary}
    return Tokenizer(_inverted(vocabulary), spell, special)
