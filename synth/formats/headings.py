"""Which column of a table is its clock, and which one a name means."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from itertools import product

from reach.errors import InputError

_TIME_UNIT = (
    r"(?:[mµμunp]?s|(?:milli|micro|nano)?sec(?:ond)?s?|min(?:ute)?s?|h|hrs?|hours?|d|days?|weeks?|years?)"
)
_ENCLOSED = rf"\s*(?:[(\[]\s*{_TIME_UNIT}\s*[)\]]|(?:/|,|in )\s*{_TIME_UNIT})"
_APPENDED = rf"\s*[_ ]\s*{_TIME_UNIT}"
_UNIT = r"\s*(?:\[[^]]*\]|\(.*\))"
# By preference. A lone letter needs a unit of time, or none: `t (°C)` is a temperature.
_TIME, _LETTER, _TIME_IN_UNITS, *_LESSER, _DATE = _CLOCKS = [
    re.compile(pattern)
    for pattern in (
        rf"(?i)time(?:{_UNIT})?",
        rf"t(?i:{_ENCLOSED})?",
        rf"(?i)time(?:{_ENCLOSED}|{_APPENDED})",
        rf"(?i)(?:time ?stamp|date[ _/]?time|elapsed[ _]time)(?:{_UNIT})?",
        r"(?i)seconds",
        r"(?i)date",
    )
]
_PLAIN_TIME = re.compile(rf"(?i)time(?:{_ENCLOSED})?")  # anything else in brackets may be a remark: (to go)
# These are as often temperatures: t_min is the least, and T_h the hot one.
_SUBSCRIPTED = re.compile(rf"t(?i:{_APPENDED})")
_CAPITAL = re.compile(rf"T(?i:{_ENCLOSED}|{_APPENDED})?")
DAYS = re.compile(rf"(?i)(?:days?(?:[ _]of[ _]\w+)?|doy)(?:{_UNIT})?")
HOURS = re.compile(rf"(?i)(?:hours?|hrs?|(?:hour|time)[ _]of[ _]day)(?:{_UNIT})?")
_DAY = {"d": 1, "h": 24, "min": 1440, "s": 86_400, "ms|milli": 86_400_000}


def heading(cell: str) -> str:
    return " ".join(cell.strip().lstrip("#").split())


def likeliest_clocks(header: Sequence[str], signals: Collection[str] = ()) -> list[int]:
    """The columns that may be the clock. A heading without a unit is better than the same with one."""

    def like(pattern: re.Pattern[str]) -> list[int]:
        found = [i for i, text in enumerate(header) if pattern.fullmatch(text)]
        return [i for i in found if header[i].isalpha()] or found

    times, lesser = like(_TIME), next(filter(None, map(like, _LESSER)), [])
    if any(_PLAIN_TIME.fullmatch(header[i]) for i in times):
        return times
    if found := times + like(_LETTER) + like(_TIME_IN_UNITS):
        is_doubtful = times or header[found[0]] == "t"  # which a logger may call its temperature
        return found + lesser if is_doubtful else found
    if found := lesser or like(_DATE):
        return found + [i for i in like(_SUBSCRIPTED) if header[i] not in signals]
    return like(_SUBSCRIPTED)


def clock_column(header: Sequence[str], signals: Collection[str] = ()) -> int | None:
    """`T`, with any unit of time, is the clock only if it comes first and is none of the `signals`."""
    if found := likeliest_clocks(header, signals):
        return found[0]
    first = next(filter(None, header), "")
    is_read = any(key in signals for spellings in _spellings(first) for key in spellings)
    return header.index(first) if _CAPITAL.fullmatch(first) and not is_read else None


def clock_preference(header: Sequence[str]) -> int:
    """How surely these words have a clock: 0 for none, 1 for a date alone, and most for `time`."""
    ranks = (rank for rank, pattern in enumerate(reversed(_CLOCKS), 1) if any(map(pattern.fullmatch, header)))
    return max(ranks, default=0 if clock_column(header) is None else 2)


def day_length(clock: str) -> float | None:
    """A day in the unit of this heading. None without a unit, and 0 if it cannot give the time of day."""
    if "elapsed" in clock.lower():
        return 0
    unit = re.search(rf"(?<![^\W_])({_TIME_UNIT})\W*$", clock.lower())
    return unit and next((length for start, length in _DAY.items() if re.match(start, unit[1])), 0)


def columns_named(header: Sequence[str], wanted: Collection[str]) -> dict[str, int]:
    """The column of each name that has one. The most literal match wins, and no column serves twice."""
    spellings = [_spellings(text) for text in header]
    alike = Counter(key.lower() for key in set(wanted))
    found: dict[str, int] = {}
    for any_case, rank in product((False, True), range(3)):
        fold: Callable[[str], str] = str.lower if any_case else str
        taken = set(found.values())
        free: dict[str, list[int]] = {}
        for i, ranks in enumerate(spellings):
            for spelling in ranks[rank] if i not in taken else ():
                free.setdefault(fold(spelling), []).append(i)
        for key in wanted:
            # Case is all that tells the temperature T from the time t, or one name from another.
            if key in found or (any_case and (key in ("t", "T", "pi") or alike[key.lower()] > 1)):
                continue
            matches = [i for i in free.get(fold(key), []) if i not in taken]
            if len(matches) > 1:
                first, second = (header[i] for i in matches[:2])
                raise InputError(f"two columns may be '{key}': '{first}' and '{second}'. Rename one.")
            if matches:
                found[key] = matches[0]
                taken.add(matches[0])
    return found


def _spellings(text: str) -> tuple[list[str], list[str], list[str]]:
    """A heading's names: as written, as Tellurium, COPASI or an array have it, and without unit."""
    if not text:
        return [], [], []
    if inner := re.fullmatch(rf"(?:Values)?\[([^]]+)\](?:{_UNIT})?", text):
        return [text], [inner[1].strip()], []
    indexed = re.fullmatch(rf"(\w+)[\[(](\d+)[\])](?:{_UNIT})?", text)
    elements = [form.format(*indexed.groups()) for form in ("{}[{}]", "{}_{}", "{}{}")] if indexed else []
    bare = re.fullmatch(rf"(.+?){_UNIT}", text)
    return [text], elements, [bare[1]] if bare else []
