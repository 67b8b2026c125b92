"""Dates and clock times, counted in seconds."""

import re
from collections.abc import Callable, Sequence
from datetime import datetime

import numpy as np

from synth.formats.cells import CellError

_CLOCK = (
    r"(?P<hours>\d{1,6}):(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d)(?:[.,](?P<fraction>\d{1,9}))?)?"
    r"(?:\s?(?P<half>[AP]M))?(?:\s?(?P<zone>Z|UTC|[-+]\d\d(?::?\d\d)?))?"
)
_DATE = r"(?P<date>\d{1,4}[-/.]\d\d?[-/.]\d{1,4}|\d\d?[- ][a-z]{3,9}[- ]\d{2,4}|[a-z]{3,9} \d\d?,? \d{4})"
STAMP = re.compile(rf"(?=.)(?:{_DATE}(?:T|,? +|$))?(?:{_CLOCK})?", re.IGNORECASE)
_ORDERS = [
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d.%m.%y"),
    *("%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%d/%m/%y", "%m/%d/%y", "%y/%m/%d"),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%B %d %Y"),
]
_ADVICE = "Write it like 2027-03-01 14:30:00, or as a number."
_NANO = 10**9


def seconds(cells: Sequence[str]) -> np.ndarray:
    """Dates in seconds from the earliest, and clock times in seconds from 0:00:00. Each is rounded once."""
    dates: list[str] = []
    nanoseconds: list[int] = []
    for i, cell in enumerate(cells):
        if not (found := STAMP.fullmatch(cell)):
            raise CellError(i, f"is '{cell[:40]}', among dates or clock times. {_ADVICE}")
        date, hours, minutes, whole, fraction, half, zone = found.groups()
        if not i:
            form = (not date, not zone)
        if form != (not date, not zone):
            raise CellError(i, f"is '{cell}'. Give a date, and a time zone, in every row or in none.")
        if not (date or whole or half):
            raise CellError(i, f"is '{cell}', which may be hours or minutes. Write h:mm:ss, such as 0:30:00.")
        if date and (int(hours or 0), int(minutes or 0)) > (24, 0):
            raise CellError(
                i, f"is '{cell}', which is no time of day. Remove the dates from an elapsed time."
            )
        hour = int(hours or 0) % 12 + 12 * (half.upper() == "PM") if half else int(hours or 0)
        count = 3600 * hour + 60 * (int(minutes or 0) - _offset(zone)) + int(whole or 0)
        dates.append(date)
        nanoseconds.append(count * _NANO + int((fraction or "").ljust(9, "0")))
    origin = 0
    if dates[0]:
        days = _days(dates)
        nanoseconds = [
            days[date] * 86400 * _NANO + count for date, count in zip(dates, nanoseconds, strict=True)
        ]
        origin = min(nanoseconds)
    return np.fromiter(((count - origin) / _NANO for count in nanoseconds), float, len(nanoseconds))


def refuse_serials(heading: str, times: np.ndarray) -> None:
    """A spreadsheet's date is a number of days, which shows where the cell has lost its format."""
    word, first = heading.lower(), times[0] if times.size else 0
    is_serial = 30_000 <= first < 60_000  # from 1982 to 2064
    if is_serial and word == "time":
        # Whole seconds, written as endless fractions of a day.
        is_serial = (times != times.round(6)).any() and abs(
            times * 86400 - (times * 86400).round()
        ).max() < 0.01
    elif not re.fullmatch(r"date(?:[ _/]?time)?|time ?stamp", word):
        return
    if is_serial or (word == "date" and 19_000_000 < first < 21_000_000):
        raise CellError(
            0,
            f"is {times[0]:.15g}, which may be a date or a count of seconds. Write it like "
            "2027-03-01 14:30:00, or head it 'time (s)' to take its numbers as they are.",
        )


def day_of(cell: str) -> str:
    """The date in a cell, or else all of it."""
    found = STAMP.fullmatch(cell)
    return (found and found["date"]) or cell


def is_whole_day(cell: str) -> bool:
    """Whether it is a date alone, which workbooks and data frames give as its midnight."""
    found = STAMP.fullmatch(cell)
    return bool(found and found["date"] and not cell[found.end("date") :].strip("T :.0"))


def may_be_times_of_day(times: np.ndarray, day: float | None, days: Callable[[], np.ndarray]) -> bool:
    """Whether numbers may start anew each day. `day` is one in their unit, and `days` are the rows'."""
    longest, elapsed = 86_400 if day is None else day, times - times.min()
    if times.min() < 0 or times.max() > longest or elapsed.max() >= longest:
        return False
    counted = days() - days().min()
    if (counted % 1 > 0).any():  # they have the time of day too, which shows whether whole days are lost
        losses = (counted - elapsed / length for length in ([day] if day else [24, 1440, 86_400]))
        return any(np.ptp(lost) > 0.5 and abs(lost - lost.round()).max() < 1 / 24 for lost in losses)
    if day is not None:
        return True
    # Without a unit they may be like 1430, so they must be seen to count the days, or the hours.
    in_days = times.min() <= 1 and (abs(elapsed - counted) < 1).all()
    return not (in_days or (elapsed.max() >= 24 and (abs(elapsed / 24 - counted) < 1).all()))


def _offset(zone: str | None) -> int:
    """The minutes by which a zone is ahead of UTC."""
    if not zone or zone[0] not in "+-":
        return 0
    return int(zone[0] + "1") * (60 * int(zone[1:3]) + int(zone[3:].lstrip(":") or 0))


def _days(dates: list[str]) -> dict[str, int]:
    """Each date in days from the first, if every order of day and month that fits them all agrees on that."""
    distinct = list(dict.fromkeys(dates))
    readings, understood = [], 0
    for order in _ORDERS:
        days: list[int] = []
        try:
            for date in distinct:
                days.append(datetime.strptime(date, order).toordinal())
        except ValueError:
            understood = max(understood, len(days))
        else:
            readings.append([day - days[0] for day in days])
    if not readings:
        date = distinct[understood]
        raise CellError(
            dates.index(date), f"has '{date}', which is no date, or unlike those above. {_ADVICE}"
        )
    for date, *counts in zip(distinct, *readings, strict=True):
        if len(set(counts)) > 1:
            raise CellError(dates.index(date), f"has '{date}', whose day may be its month. {_ADVICE}")
    return dict(zip(distinct, readings[0], strict=True))
