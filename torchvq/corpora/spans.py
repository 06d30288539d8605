"""Where a row of a table starts and ends in its recording, however the times are written."""

import math
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from torchvq.audio import Source, Span
from torchvq.core.errors import TorchVQError, UnusableAudio
from torchvq.corpora.table import RULE, Row, Table, heading_key

SECONDS, MILLISECONDS, SAMPLES = "seconds", "milliseconds", "samples"
UNITS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), SECONDS),
    **dict.fromkeys(("ms", "msec", "millis", "milliseconds"), MILLISECONDS),
    **dict.fromkeys(("sample", "samples"), SAMPLES),
}


def _headings(*stems: str) -> tuple[str, ...]:
    return tuple(stem + time + unit for stem in stems for time in ("", "time") for unit in ("", *UNITS))


SPAN_COLUMNS = {
    "start": (
        *_headings("start", "begin", "onset", "segmentstart", "tstart"),
        "tmin",
        None,
        *_headings("offset"),
        "from",
    ),
    "end": (*_headings("end", "stop", "finish", "segmentend", "tend"), "tmax", None, *_headings("offset"), "to"),
    "duration": _headings("duration", "dur", "length"),
}
CLOCK = re.compile(r"(?:(\d{1,3}):)?(\d{1,4}):([0-5]\d(?:\.\d+)?)")
NUMBER = re.compile(r"\+?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?")
# Times are often rounded up, or taken from another copy of the recording.
OVERRUN_SHARE = 0.1
OVERRUN_SECONDS = 1.0
# How closely a duration in seconds must agree with the start and end, to tell their unit.
AGREEMENT = 0.02


class Time(NamedTuple):
    value: float
    unit: str | None  # If the cell or its heading says.


def with_units_row(table: Table) -> Table:
    """A first row that holds only units, as `s` under `start`, joins the headings."""
    first = table.rows[0].cells if table.rows else {}
    units = {column: heading_key(cell.strip("()[]")) for column, cell in first.items() if cell.strip(RULE)}
    if not (units and units.keys() <= SPAN_COLUMNS.keys() and set(units.values()) <= UNITS.keys()):
        return table
    headings = {column: f"{table.headings[column]} ({unit})" for column, unit in units.items()}
    return Table(table.headings | headings, table.others, table.rows[1:])


def parse_time(place: str, typed: str) -> Time:
    """A number with a decimal point or comma, perhaps with a unit, or a clock time."""
    text = "".join(unicodedata.normalize("NFKC", typed).lower().split())
    if "," in text and "." in text:  # The first of the two groups thousands.
        text = text.replace(min(",.", key=text.index), "")
    text = text.replace(",", ".")
    if clock := CLOCK.fullmatch(text):
        hours, minutes, seconds = map(float, clock.groups("0"))
        return Time(3600 * hours + 60 * minutes + seconds, SECONDS)
    if (number := NUMBER.match(text)) and math.isfinite(value := float(number[0])):
        suffix = text[number.end() :]
        if not suffix or suffix in UNITS:
            return Time(value, UNITS.get(suffix))
    raise TorchVQError(f"{place}: {typed!r} is not a time; give seconds, as in 62.5, or a clock time, as in 1:02.5")


def is_span(start: str, end: str) -> bool:
    """Whether two cells could be a start and an end."""
    try:
        return parse_time("", start).value < parse_time("", end).value
    except TorchVQError:
        return False


def read_spans(table: Table, sources: Sequence[Source]) -> list[Span]:
    """Each row's span of its source, in seconds. With no start or end it is the whole, whatever its duration."""
    if "start" not in table.headings and "end" not in table.headings:
        return [Span(0.0, None)] * len(table.rows)
    units = {column: _unit_in(heading) for column, heading in table.headings.items() if column in SPAN_COLUMNS}
    times = [_times(row, units) for row in table.rows]
    usual_unit = _usual_unit(table.rows, times, sources)
    rate_of = cache(_rate_of)

    def in_seconds(time: Time, source: Source) -> float:
        unit = time.unit or usual_unit
        return time.value / (rate_of(source) if unit == SAMPLES else 1000 if unit == MILLISECONDS else 1)

    spans = []
    for row, found, source in zip(table.rows, times, sources):
        seconds = {column: in_seconds(time, source) for column, time in found.items()}
        if "start" in units and seconds.keys() == {"duration"}:
            _check_whole(row, seconds["duration"], source)
        start = seconds.get("start", 0.0)
        end = seconds.get("end")
        if end is None and "start" in seconds and "duration" in seconds:
            end = start + seconds["duration"]
        if end is not None and end <= start:
            raise TorchVQError(f"{row.place}: ends at {end:g} s and starts at {start:g} s; give a later end")
        spans.append(Span(start, end))
    return spans


def _check_whole(row: Row, duration: float, source: Source) -> None:
    """Among rows that have a start, one without must mean all of its recording."""
    with suppress(UnusableAudio):
        if not math.isclose(duration, source.measure()[0], rel_tol=AGREEMENT, abs_tol=OVERRUN_SECONDS):
            raise TorchVQError(f"{row.place}: has no start, and its duration is not that of {source}; fill it in")


def _rate_of(source: Source) -> int:
    try:
        return source.measure()[1]
    except UnusableAudio:  # It is reported when it is used.
        return 1


def _unit_in(heading: str) -> str | None:
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+", heading)
    return UNITS.get(words[-1].lower()) if words else None


def _times(row: Row, units: dict[str, str | None]) -> dict[str, Time]:
    """Of the cells that are filled in. Half a span is refused, as the rest of the file may be anyone's."""
    times = {}
    for column, unit in units.items():
        if typed := row.cells[column]:
            time = parse_time(row.place, typed)
            times[column] = Time(time.value, time.unit or unit)
    if "end" in times and "start" in units and "start" not in times:
        raise TorchVQError(f"{row.place}: has an end but no start; fill it in")
    if times.keys() == {"start"}:
        raise TorchVQError(f"{row.place}: has a start but no end or duration; fill one in")
    return times


def _bare_end(times: dict[str, Time]) -> float:
    """Where a row ends, if that is written with no unit."""
    parts = [times["end"]] if "end" in times else list(times.values()) if "start" in times else []
    return sum(part.value for part in parts if part.unit is None)


def _usual_unit(rows: Sequence[Row], times: Sequence[dict[str, Time]], sources: Sequence[Source]) -> str:
    """What bare numbers count, judged by the length of the recording that has the largest."""
    ends = list(map(_bare_end, times))
    latest: dict[Source, int] = {}
    for index in sorted(range(len(ends)), key=lambda index: ends[index], reverse=True):
        if ends[index]:
            latest.setdefault(sources[index], index)
    for last in latest.values():
        with suppress(UnusableAudio):  # It is reported when it is used, so the next largest decides.
            return _fitting_unit(rows[last].place, times[last], sources[last])
    return SECONDS


def _fitting_unit(place: str, times: dict[str, Time], source: Source) -> str:
    end = _bare_end(times)
    seconds, rate = source.measure()
    room = seconds * (1 + OVERRUN_SHARE) + OVERRUN_SECONDS
    if end <= room:
        return SECONDS
    per_second = {MILLISECONDS: 1000, SAMPLES: rate}
    fitting = [unit for unit, count in per_second.items() if end <= room * count]
    if times.keys() == SPAN_COLUMNS.keys():
        length = end - times["start"].value
        duration = times["duration"].value
        agreeing = [unit for unit in fitting if math.isclose(length / per_second[unit], duration, rel_tol=AGREEMENT)]
        fitting = agreeing or fitting
    if fitting == [MILLISECONDS, SAMPLES] and abs(end / 1000 - seconds) < AGREEMENT * seconds:
        return MILLISECONDS
    if len(fitting) == 1:
        return fitting[0]
    problem = f"{place}: ends at {end:.10g}, but {source} lasts {seconds:.1f} s"
    if fitting:
        raise TorchVQError(
            f"{problem}; for milliseconds or samples, head the columns start_ms or start_sample and so on"
        )
    raise TorchVQError(f"{problem}; correct the times, or rename the columns if they hold something else")
