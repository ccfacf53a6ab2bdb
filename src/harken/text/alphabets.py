"""The alphabets of the European languages that one multilingual model may confuse."""

import string
from collections.abc import Collection
from functools import cache

_LATIN_EXTENSIONS = {
    "cs": "áčďéěíňóřšťúůýž",
    "da": "æøåé",
    "de": "äöüß",
    "en": "",
    "es": "áéíñóúü¿¡",
    "et": "šžõäöü",
    "fi": "äöåšž",
    "fr": "àâæçéèêëîïôœùûüÿ",
    "hr": "čćđšž",
    "hu": "áéíóöőúüű",
    "it": "àéèìíòóùú",
    "lt": "ąčęėįšųūž",
    "lv": "āčēģīķļņšūž",
    "mt": "àċèġħìòùż",
    "nl": "áäéèêëíïóöúü",
    "pl": "ąćęłńóśźż",
    "pt": "áâãàçéêíóôõúü",
    "ro": "ăâîșțşţ",
    "sk": "áäčďéíĺľňóôŕšťúýž",
    "sl": "čćšž",
    "sv": "åäöéà",
}
_ALPHABETS = {language: string.ascii_lowercase + letters for language, letters in _LATIN_EXTENSIONS.items()} | {
    "bg": "абвгдежзийклмнопрстуфхцчшщъьюяѝ",
    "el": "αάβγδεέζηήθιίϊΐκλμνξοόπρσςτυύϋΰφχψωώ",
    "ru": "абвгдеёжзийклмнопрстуфхцчшщъыьэюя",
    "uk": "абвгґдеєжзиіїйклмнопрстуфхцчшщьюяʼ",
}
INVERTED_MARKS = "¿¡"


@cache
def get_alphabet(languages: tuple[str, ...]) -> frozenset[str]:
    """Return the lower-case letters and inverted marks that any of `languages` uses."""
    return frozenset("".join(_ALPHABETS[language] for language in languages))


def has_alphabets(languages: Collection[str]) -> bool:
    """Return whether `languages` is not empty and the alphabet of each one is known."""
    return bool(languages) and all(language in _ALPHABETS for language in languages)


def find_foreign_characters(text: str, languages: tuple[str, ...]) -> list[str]:
    """Return the letters and inverted marks of `text`, in lower case, that none of `languages` uses."""
    allowed = get_alphabet(languages)
    return [
        character
        for character in text.lower()
        if character not in allowed and (character.isalpha() or character in INVERTED_MARKS)
    ]
