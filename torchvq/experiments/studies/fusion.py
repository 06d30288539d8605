"""Afzal et al., "Combining features at vector level for higher speed and accuracy of speaker identification"."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import product
from statistics import mean
from types import MappingProxyType

from torchvq.core import limits
from torchvq.core.errors import TorchVQError
from torchvq.core.timing import Stopwatch
from torchvq.experiments.schema import Config
from torchvq.experiments.studies.base import Sides, Split, Study, whole_numbers
from torchvq.experiments.studies.report import METHOD, Report, Result, Section, compare
from torchvq.features.cepstral import signed_sum
from torchvq.features.extraction import Extracted
from torchvq.features.streams import FRAMES
from torchvq.gallery.contents import Contents
from torchvq.models.vq.codebooks import LBG
from torchvq.output.terminal import duration, progress
from torchvq.systems.base import Enrolled, System
from torchvq.systems.enrollment import on_cpu
from torchvq.systems.fitting import model_frames

TERMS = ("mfcc", "lpc")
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
        self.terms = {(term, width): self._system(term, width) for term, width in product(TERMS, self.widths)}

    def _system(self, name: str, width: int, size: int = 1) -> System:
        feature = replace(self.recipe.feature, name=name, width=width)
        model = replace(self.recipe.model, size=size)
        return replace(self.recipe, feature=feature, model=model).build(self.compute)

    def run(self) -> Report:
        _, split = self.read()
        extracted = dict(zip(self.terms, self.extract(split, list(self.terms.values()))))
        results = Results()
        with progress("codebooks", len(TITLES) * len(self.widths) * len(self.sizes), "results") as bar:
            for name, width in product(TITLES, self.widths):
                enroll = _fused(name, {term: extracted[term, width].enroll for term in TERMS})
                test = _fused(name, {term: extracted[term, width].test for term in TERMS})
                for result in self._every_size(name, width, split, Sides(enroll, test)):
                    results[name, width, result.codebook] = result
                    bar.update()
        sections = [self._table(results), self._claims(results)]
        return Report("Feature fusion", self.data, self.compute, {"sizes": list(results.values())}, sections)

    def _every_size(self, name: str, width: int, split: Split, sides: Sides) -> Iterator[Result]:
        """From one LBG run. A size's training time includes the smaller sizes that it grew from."""
        largest = self._system(name, width, self.sizes[-1])
        lbg = largest.recipe.model
        assert isinstance(lbg, LBG)
        speakers = self.speakers(split, sides, largest)
        speech = model_frames(speakers.features[FRAMES], self.compute.device)
        kernels = self.compute.kernels
        growing = lbg.fit_every_size(speech, lbg.fit_shared(speech, kernels), kernels)
        stopwatch = Stopwatch(self.compute.device)
        for size in (2**splits for splits in range(lbg.size.bit_length())):
            with stopwatch.stage("training"):
                models = next(growing)
            if size in self.sizes:
                enrolled = Enrolled(on_cpu(models.stacked), on_cpu(models.shared), speakers.features.select)
                contents = Contents(self._system(name, width, size), speakers, enrolled)
                line = f"{TITLES[name]}, width {width}"
                yield self.test(contents, split, sides, line, stopwatch.seconds["training"])

    def _table(self, results: Results) -> Section:
        header = ["d x M", *TITLES.values(), "per identification"]
        rows = []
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
        header = ["d x M of MFCC"]
        columns = []
        paragraphs = []
        for title, name, shrink, claim in claims:
            if cases := [(width, size) for width, size in shapes if size // shrink in self.sizes]:
                pairs = [(results[name, width, size // shrink], results["mfcc", width, size]) for width, size in cases]
                cells, tally = compare(pairs)
                paragraphs.append(f"{title}: the paper finds it {claim}. Here it is {tally}.")
                header.append(title)
                columns.append(dict(zip(cases, cells)))
        rows = [[f"{width} x {size}", *(column.get((width, size), "") for column in columns)] for width, size in shapes]
        paragraphs.append(f"The table gives the trials gained over MFCC. {METHOD}")
        return Section("The paper's claims", paragraphs, header, rows)


def _fused(name: str, terms: Mapping[str, Extracted]) -> Extracted:
    """What the front end of `name` would give, without computing MFCC and LPC again."""
    rows = signed_sum(name, lambda term: terms[term].features.streams[FRAMES].rows)
    mfcc = terms["mfcc"]
    frames = mfcc.features.streams[FRAMES].with_rows(rows)
    return replace(mfcc, features=mfcc.features.with_stream(FRAMES, frames))
