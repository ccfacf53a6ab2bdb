"""Time columns and time notations, as ELAN, Audacity, Praat, spreadsheets and data frames write them."""

import re
import unicodedata
from datetime import timedelta
from enum import Enum
from functools import lru_cache
from typing import NamedTuple


class TimeUnit(Enum):
    """The unit that a column's name declares. Members are in order of preference."""

    SECONDS = "seconds"
    MILLISECONDS = "milliseconds"
    MINUTES = "minutes"
    PAL_50 = "SMPTE time code at 50 frames a second"
    NTSC = "SMPTE drop-frame time code at 29.97 frames a second"
    PAL = "SMPTE time code at 25 frames a second"


class TimeColumn(NamedTuple):
    """A column's name without its unit, such as `onset`, and that unit."""

    word: str
    unit: TimeUnit


START_WORDS = ("offset", "start", "begin", "onset", "tmin", "xmin", "tstart", "beginning")
END_WORDS = ("end", "stop", "finish", "tmax", "xmax", "tend")
DURATION_WORDS = ("duration", "seconds")

_UNITS_BY_SUFFIX = {
    **dict.fromkeys("s sec secs second seconds ssmsec ssms".split(), TimeUnit.SECONDS),
    **dict.fromkeys("hhmmssms hhmmssmsec hhmmss hmmss mmss hms minsec".split(), TimeUnit.SECONDS),
    **dict.fromkeys("ms msec msecs millis millisecond milliseconds".split(), TimeUnit.MILLISECONDS),
    **dict.fromkeys("min mins minutes".split(), TimeUnit.MINUTES),
    **dict.fromkeys("pal50 pal50fps".split(), TimeUnit.PAL_50),
    "ntsc": TimeUnit.NTSC,
    "pal": TimeUnit.PAL,
}
_COLUMN_NAME = re.compile(
    rf"(?:time)?(?P<word>{'|'.join((*START_WORDS, *END_WORDS, *DURATION_WORDS))})"
    rf"(?:time|timestamp|timecode)?(?:(?:in)?(?P<unit>{'|'.join(_UNITS_BY_SUFFIX)}))?"
)
_SECONDS_PER_UNIT = {TimeUnit.MILLISECONDS: 0.001, TimeUnit.MINUTES: 60}
_SECONDS_PER_SYMBOL = {"h": 3600, "ms": 0.001, "msec": 0.001, "min": 60, "m": 60, "sec": 1, "s": 1}
_QUANTITY = re.compile(rf"(\d+(?:[.,]\d*)?) *({'|'.join(_SECONDS_PER_SYMBOL)}) *", re.I)
# pandas puts a count of days first, and a spreadsheet may put its epoch.
_CLOCK = re.compile(
    r"(?:0 days,? |1899-12-3[01][ T]|1900-01-01[ T])?"
    r"(?:(?P<hours>\d+):)?(?P<minutes>\d+):(?P<seconds>\d+(?:[.,]\d*)?)(?P<am> ?AM)?",
    re.I,
)
_TIME_CODE = re.compile(r"(\d+):(\d\d):(\d\d)[:;](\d\d)")
_GROUPED_DECIMAL = re.compile(r"\d{1,3}([,. '])\d{3}(?:\1\d{3})*(?!\1)[.,]\d+")
_GROUPED_INTEGER = re.compile(r"[1-9]\d{0,2}([,. '])\d{3}(?:\1\d{3})*")


@lru_cache(1024)
def parse_time_column(name: str) -> TimeColumn | None:
    """Return the word and unit of a column's `name`, or None if it does not name a time."""
    match = _COLUMN_NAME.fullmatch(re.sub(r"[\s_\-.,:/\[\]()]", "", name).casefold())
    if match is None:
        return None
    return TimeColumn(match["word"], _UNITS_BY_SUFFIX.get(match["unit"], TimeUnit.SECONDS))


def parse_seconds(value: object, unit: TimeUnit = TimeUnit.SECONDS) -> float:
    """Return `value` in seconds. `unit` applies to a plain number or a time code. Raise ValueError if it is no time."""
    if isinstance(value, (float, int, str)):
        try:
            return _scale_number(float(value), unit)
        except ValueError:
            pass  # It is in one of the notations below.
    if isinstance(value, timedelta):
        return value.total_seconds()
    text = unicodedata.normalize("NFKC", str(value)).strip()
    if match := _TIME_CODE.fullmatch(text):
        return _parse_time_code(match, unit)
    if match := _CLOCK.fullmatch(text):
        hours = int(match["hours"] or 0)
        if match["am"]:
            hours %= 12
        return 3600 * hours + 60 * int(match["minutes"]) + float(match["seconds"].replace(",", "."))
    if text[-1:].isalpha() and not _QUANTITY.sub("", text.removeprefix("PT")):
        quantities = _QUANTITY.findall(text)
        return sum(float(number.replace(",", ".")) * _SECONDS_PER_SYMBOL[name.lower()] for number, name in quantities)
    match = _GROUPED_DECIMAL.fullmatch(text)
    if match is None and unit is TimeUnit.MILLISECONDS:
        match = _GROUPED_INTEGER.fullmatch(text)
    if match:
        text = text.replace(match[1], "")
    return _scale_number(float(text.replace(",", ".")), unit)


def is_time_code(text: str) -> bool:
    """Return whether `text` has the form hh:mm:ss:ff."""
    return bool(_TIME_CODE.fullmatch(text))


def _scale_number(number: float, unit: TimeUnit) -> float:
    if unit is TimeUnit.SECONDS:
        return number
    if unit not in _SECONDS_PER_UNIT:
        raise ValueError(f"{number} is not a {unit.value}")
    return round(number * _SECONDS_PER_UNIT[unit], 9)


def _parse_time_code(match: re.Match[str], unit: TimeUnit) -> float:
    hours, minutes, seconds, frames = map(int, match.groups())
    minutes += 60 * hours
    seconds += 60 * minutes
    if unit is TimeUnit.NTSC:
        dropped_frames = 2 * (minutes - minutes // 10)  # Two numbers a minute, except in every tenth minute.
        return round((30 * seconds + frames - dropped_frames) * 1001 / 30_000, 6)
    if unit not in (TimeUnit.PAL, TimeUnit.PAL_50):
        raise ValueError(f"the frame rate of {match[0]} is unknown")
    return seconds + frames / (25 if unit is TimeUnit.PAL else 50)
