"""What `timeline` and `diarize` have in common: many recordings in, and their turns printed and saved."""

from __future__ import annotations

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from torchvq.cli.shared import flags
from torchvq.cli.shared.printing import Record, files_bar, show
from torchvq.cli.shared.turns import Timeline, as_record, as_row, talk_time_records, talk_time_row
from torchvq.core.errors import UnusableAudio
from torchvq.output.terminal import note

if TYPE_CHECKING:
    from torchvq.audio import Source
    from torchvq.diarization.turns import Turn

ALL_FILES = "(all)"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("paths", metavar="PATH", nargs="+", help="audio files or folders, or - for standard input")
    parser.add_argument("--talk-time", action="store_true", help="print each speaker's time, in place of the turns")
    parser.add_argument("--rttm", metavar="OUT", help="also write an RTTM file")
    parser.add_argument("--plot", metavar="OUT", help="also draw a picture: .png, .svg or .pdf")
    parser.add_argument("--transcript", metavar="FILE", help="the recording's SRT or WebVTT, for --subtitles")
    parser.add_argument("--subtitles", metavar="OUT", help="write the transcript again, with each cue's speaker")
    flags.add_channel(parser)
    flags.add_false_accept(parser)
    flags.add_output_form(parser)
    flags.add_compute(parser)


class Report:
    """`same_speakers` says whether a name means one person in every recording."""

    def __init__(self, options: Namespace, same_speakers: bool) -> None:
        from torchvq.cli.shared.turn_files import TurnFiles
        from torchvq.gallery import inputs

        self._options = options
        self._same_speakers = same_speakers
        self._sources = inputs.all_sources(options.paths, None, options.track)
        self._files = TurnFiles(options, self._sources)
        # A folder or pattern gives the same columns, however few files it has.
        named_alone = options.paths[0] == inputs.STANDARD_INPUT or inputs.as_path(options.paths[0]).is_file()
        self._many = len(self._sources) > 1 or not named_alone
        self.timelines: list[Timeline] = []
        self.unusable: list[UnusableAudio] = []

    @property
    def has_turns(self) -> bool:
        return any(timeline.turns for timeline in self.timelines)

    def write(self, find_turns: Callable[[Source], list[Turn]]) -> None:
        streaming = self._options.form == "json" and not sys.stdout.isatty()  # On a terminal, lines would tear the bar.
        with files_bar("listening") as advance:
            for source in self._sources:
                if advance:
                    advance(0, len(self._sources))
                timeline = self._find(source, find_turns)
                if timeline and streaming:
                    self._print([timeline])
                if advance:
                    advance(1, len(self._sources))
        if self.timelines:
            self._files.write(self.timelines)
        if not streaming:
            self._print(self.timelines)
        for error in self.unusable:
            note(f"unusable {error}")

    def _find(self, source: Source, find_turns: Callable[[Source], list[Turn]]) -> Timeline | None:
        try:
            self.timelines.append(Timeline(source, find_turns(source)))
        except UnusableAudio as error:
            if len(self._sources) == 1:
                raise
            self.unusable.append(error)
            return None
        return self.timelines[-1]

    def _print(self, timelines: Sequence[Timeline]) -> None:
        sections = [(str(recording), turns) for recording, turns in timelines]
        if self._options.talk_time and self._same_speakers and len(sections) > 1 and not self._options.form:
            sections.append((ALL_FILES, [turn for timeline in timelines for turn in timeline.turns]))
        records: list[Record] = []
        table: list[Record] = []
        for file, turns in sections:
            place = {"file": file} if self._many else {}
            if self._options.talk_time:
                own = talk_time_records(turns)
                table += [place | talk_time_row(record) for record in own]
            else:
                own = [as_record(turn) for turn in turns]
                table += [place | as_row(turn) for turn in turns]
            records += [place | record for record in own]
        show(self._options.form, records, table)
