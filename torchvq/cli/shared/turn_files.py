"""Timelines as an RTTM file, a picture and subtitles."""

import os
import re
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from torchvq.audio import Source
from torchvq.cli.shared.printing import STRANGER
from torchvq.cli.shared.turns import Timeline
from torchvq.core.errors import TorchVQError
from torchvq.core.files import replacing
from torchvq.diarization.subtitles import Transcript
from torchvq.gallery.inputs import as_path
from torchvq.output.escaping import for_plot, for_terminal

RTTM_UNKNOWN = "unknown"
RTTM_START = b"SPEAKER "
PLOT_SUFFIXES = (".png", ".svg", ".pdf")
LONGEST_PLOT_IN_SECONDS = 600  # A longer one is labelled in minutes.
LONGEST_LABEL = 40
BAR_HEIGHT = 0.7  # Of a row.
ROW_INCHES = 0.35
MARGIN_INCHES = 1.3
WIDTH_INCHES = 10


class TurnFiles:
    """Checked before the work, and so that a slip of the keys cannot overwrite a recording or a gallery."""

    def __init__(self, options: Namespace, recordings: Sequence[Source]) -> None:
        typed = {flag: getattr(options, flag) for flag in ("rttm", "plot", "subtitles")}
        self._paths = {flag: as_path(name) for flag, name in typed.items() if name is not None}
        _check_paths(self._paths, len(recordings))
        if rttm := self._paths.get("rttm"):
            _check_rttm(rttm, recordings)
        self._transcript = _read_transcript(options.transcript, self._paths.get("subtitles"))

    def write(self, timelines: Sequence[Timeline]) -> None:
        if rttm := self._paths.get("rttm"):
            _write_text(rttm, as_rttm(timelines))
        if plot := self._paths.get("plot"):
            _draw(plot, timelines[0])
        if self._transcript:
            _write_text(self._paths["subtitles"], self._transcript.with_speakers(timelines[0].turns))


def _check_paths(paths: dict[str, Path], recordings: int) -> None:
    if "plot" in paths and paths["plot"].suffix.lower() not in PLOT_SUFFIXES:
        raise TorchVQError(f"--plot {paths['plot']}: end the name with .png, .svg or .pdf")
    flag_of: dict[Path, str] = {}
    for flag, path in paths.items():
        if (other := flag_of.setdefault(path.resolve(), flag)) != flag:
            raise TorchVQError(f"--{other} and --{flag} are both {path}: give each a name of its own")
        if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)) or (path.exists() and not path.is_file()):
            raise TorchVQError(f"{path}: cannot be written; name a file in a folder that you can write to")
        if flag != "rttm" and recordings > 1:
            raise TorchVQError(f"--{flag} is for one recording, not {recordings}: give one at a time")


def _check_rttm(path: Path, recordings: Sequence[Source]) -> None:
    if path.exists() and path.suffix.lower() != ".rttm":
        with path.open("rb") as file:
            if file.read(len(RTTM_START)) not in (b"", RTTM_START):
                raise TorchVQError(f"--rttm {path}: that file exists and is not RTTM; choose another name")
    by_id: dict[str, Source] = {}
    for recording in recordings:
        if (other := by_id.setdefault(_field(recording.stem), recording)) is not recording:
            raise TorchVQError(f"--rttm: {other} and {recording} would have one name in it; give one at a time")


def _read_transcript(typed: str | None, subtitles: Path | None) -> Transcript | None:
    if typed is None and subtitles is None:
        return None
    if typed is None or subtitles is None:
        raise TorchVQError("give both --transcript FILE, which is read, and --subtitles OUT, which is written")
    transcript = Transcript.read(as_path(typed))
    suffix = ".vtt" if transcript.is_webvtt else ".srt"
    if subtitles.suffix.lower() != suffix:
        raise TorchVQError(f"--subtitles {subtitles}: end the name with {suffix}, which is the transcript's format")
    if subtitles.exists() and subtitles.samefile(as_path(typed)):
        raise TorchVQError(f"--subtitles {subtitles}: that is the transcript itself; choose another name")
    return transcript


def _write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, "utf-8")


def _field(text: str) -> str:
    return re.sub(r"\s", "_", for_terminal(text))


def as_rttm(timelines: Sequence[Timeline]) -> str:
    """Spaces would split a field, so they become underscores. Names that then clash get more of them."""
    names = {turn.speaker for timeline in timelines for turn in timeline.turns if turn.speaker}
    labels: dict[str | None, str] = {None: RTTM_UNKNOWN}
    for name in sorted(names, key=lambda name: (_field(name) != name, name)):
        label = _field(name)
        while label in labels.values():
            label += "_"
        labels[name] = label
    return "".join(
        f"SPEAKER {_field(recording.stem)} 1 {turn.start:.3f} {turn.end - turn.start:.3f} "
        f"<NA> <NA> {labels[turn.speaker]} <NA> <NA>\n"
        for recording, turns in timelines
        for turn in turns
    )


def _draw(path: Path, timeline: Timeline) -> None:
    """One row for each speaker, in the order that they first speak."""
    from torchvq.output import plots

    recording, turns = timeline
    speakers = list(dict.fromkeys(turn.speaker for turn in turns))
    end = turns[-1].end if turns else 1
    unit, scale = ("minutes", 60) if end > LONGEST_PLOT_IN_SECONDS else ("seconds", 1)
    inches = (WIDTH_INCHES, MARGIN_INCHES + ROW_INCHES * len(speakers))
    axes = plots.new_axes(f"Who speaks in {Path(str(recording)).name}", unit, "", inches)
    for row, speaker in enumerate(speakers):
        spans = [(turn.start / scale, (turn.end - turn.start) / scale) for turn in turns if turn.speaker == speaker]
        colour = "0.6" if speaker is None else f"C{row}"
        axes.broken_barh(spans, (row - BAR_HEIGHT / 2, BAR_HEIGHT), color=colour, linewidth=0)
    axes.set_yticks(range(len(speakers)), [for_plot((speaker or STRANGER)[:LONGEST_LABEL]) for speaker in speakers])
    axes.set_xlim(0, end / scale)
    axes.invert_yaxis()
    plots.save(axes, path)
