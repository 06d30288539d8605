"""Afzal et al., "Combining features at vector level for higher speed and accuracy of speaker identification"."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from statistics import mean
from types import MappingProxyType

import torch

from torchvq.core import limits
from torchvq.core.errors import TorchVQError
from torchvq.core.timing import Stopwatch
from torchvq.experiments.config import Config
from torchvq.experiments.studies.base import Sides, Split, Study, whole_numbers
from torchvq.experiments.studies.report import METHOD, Report, Result, Section, compare
from torchvq.features.frontend import FEATURES, FrontEnd
from torchvq.gallery.roster import Roster
from torchvq.models.vq.codebooks import LBG
from torchvq.output.terminal import duration, progress

TITLES = {"lpc": "LPC", "mfcc": "MFCC", "mfcc_plus_lpc": "MFCC+LPC", "mfcc_minus_lpc": "MFCC-LPC"}
# The paper's Table 1, by width and size: speakers correct of 630 with the last three features, and seconds for one.
PUBLISHED = {
    (11, 32): (528, 530, 545, 1.15),
    (11, 64): (603, 604, 607, 2.25),
    (11, 128): (624, 624, 624, 4.44),
    (11, 256): (627, 625, 628, 8.81),
    (11, 512): (628, 627, 629, 17.55),
    (11, 1024): (624, 625, 626, 36.35),
    (12, 32): (537, 534, 554, 1.26),
    (12, 64): (606, 608, 613, 2.48),
    (12, 128): (622, 625, 624, 4.88),
    (12, 256): (626, 625, 628, 9.66),
    (12, 512): (624, 623, 629, 19.25),
    (12, 1024): (625, 622, 626, 39.95),
}
Results = dict[tuple[str, int, int], Result]  # By feature, width and size.


class Fusion(Study):
    """The first paper's Table 1: MFCC, LPC, their sum and their difference, at every codebook size."""

    fixed = MappingProxyType(
        {"feature.width": "use widths=[A,B]", "codebook": "use sizes=[A,B]"}
        | dict.fromkeys(
            ("feature", "recipe", "model", "feature.name", "model.name"), "leave it out, or sweep it with torchvq train"
        )
    )

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.widths = whole_numbers(config, "widths", 1, limits.FEATURE_WIDTH)
        self.sizes = whole_numbers(config, "sizes", 1, limits.CODEBOOK_SIZE)
        if any(size & (size - 1) for size in self.sizes):
            raise TorchVQError(f"sizes={self.sizes} cannot come from one LBG run: use powers of two")
        self.frontends = {
            (name, width): FrontEnd(replace(self.recipe.feature, name=name, width=width), self.compute)
            for name, width in product(("mfcc", "lpc"), self.widths)
        }

    def run(self) -> Report:
        _, split = self.read()
        plain, results = dict(zip(self.frontends, self.extract(split, list(self.frontends.values())))), Results()
        with progress("codebooks", len(TITLES) * len(self.widths) * len(self.sizes), "results") as bar:
            for name, width in product(TITLES, self.widths):
                sides = _signed_sum([(sign, plain[term, width]) for term, sign in FEATURES[name].items()])
                for result in self._every_size(name, width, split, sides):
                    results[name, width, result.codebook] = result
                    bar.update()
        sections = [self._table(results), self._claims(results)]
        return Report("Feature fusion", self.data, self.compute, {"sizes": list(results.values())}, sections)

    def _every_size(self, name: str, width: int, split: Split, sides: Sides) -> Iterator[Result]:
        """From one LBG run. A size's training time includes the smaller sizes that it grew from."""
        kept, stopwatch, kernels = self.keep(split, sides), Stopwatch(self.compute.device), self.compute.kernels
        feature, lbg = replace(self.recipe.feature, name=name, width=width), self.recipe.model
        assert isinstance(lbg, LBG)
        speech = kept.for_training(slice(None), self.compute.device)
        growing = replace(lbg, size=self.sizes[-1]).fit_every_size(speech, lbg.fit_shared(speech, kernels), kernels)
        for size in (2**splits for splits in range(self.sizes[-1].bit_length())):
            with stopwatch.stage("training"):
                models = next(growing)
            if size in self.sizes:
                roster = Roster.of(replace(self.recipe, feature=feature, model=replace(lbg, size=size)), kept, models)
                yield self.test(roster, split, sides, f"{TITLES[name]}, width {width}", stopwatch.seconds["training"])

    def _table(self, results: Results) -> Section:
        header, rows = ["d x M", *TITLES.values(), "per identification"], []
        text = "Trials answered correctly, for each feature. The time is the mean over the four."
        for width, size in product(self.widths, self.sizes):
            own = [results[name, width, size] for name in TITLES]
            seconds = duration(mean(result.seconds_per_trial for result in own))
            rows.append([f"{width} x {size}", *(result.correct for result in own), seconds])
            if self.data.name == "timit":
                *counts, theirs = PUBLISHED.get((width, size), ("", "", "", 0))
                rows[-1] += [*counts, duration(theirs) if theirs else ""]
        if self.data.name == "timit":
            header += [f"paper's {title}" for title in (*list(TITLES.values())[1:], "time")]
            text += " The paper's counts are of 630 speakers, and its times are of a Core 2 Duo."
        return Section("Table 1", [text], header, rows)

    def _claims(self, results: Results) -> Section:
        shapes = list(product(self.widths, self.sizes))
        claims = [
            ("MFCC+LPC", "mfcc_plus_lpc", 1, "more accurate than MFCC in 42% of cases"),
            ("MFCC-LPC", "mfcc_minus_lpc", 1, "more accurate than MFCC in 93% of cases"),
            ("Half-sized MFCC-LPC", "mfcc_minus_lpc", 2, "at least as accurate as full-sized MFCC"),
        ]
        header, columns, paragraphs = ["d x M of MFCC"], [], []
        for title, name, shrink, claim in claims:
            if cases := [(width, size) for width, size in shapes if size // shrink in self.sizes]:
                cells, tally = compare(
                    [(results[name, d, size // shrink], results["mfcc", d, size]) for d, size in cases]
                )
                paragraphs.append(f"{title}: the paper finds it {claim}. Here it is {tally}.")
                header.append(title)
                columns.append(dict(zip(cases, cells)))
        rows = [[f"{width} x {size}", *(column.get((width, size), "") for column in columns)] for width, size in shapes]
        paragraphs.append(f"The table gives the trials gained over MFCC. {METHOD}")
        return Section("The paper's claims", paragraphs, header, rows)


def _signed_sum(terms: list[tuple[int, Sides]]) -> Sides:
    """What the fused front end would give, without computing MFCC and LPC again."""
    made = []
    for side, first in enumerate(terms[0][1]):
        rows = torch.stack([sign * sides[side].frames.rows for sign, sides in terms]).sum(0)
        made.append(replace(first, frames=first.frames.with_rows(rows)))
    return Sides(*made)
