"""The tables of an evaluation: rounded for reading and for LaTeX, and exact for CSV."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from torchvq.core.files import replacing
from torchvq.experiments.evaluations import Result
from torchvq.output.tables import as_latex, as_text, save_csv
from torchvq.output.terminal import duration

SYSTEM_COLUMNS = ("feature", "model", "size")
SHOWN_BY_SYSTEM_COLUMNS = ("feature", "model", "codebook", "feature.width")
TITLES = {"accuracy": "accuracy", "top5": "top-5", "eer": "EER", "min_dcf": "minDCF"}


class Table(NamedTuple):
    shown: list[Result]
    exact: list[Result]

    def as_text(self) -> str:
        return as_text(*_header_and_cells(self.shown))

    def save(self, stem: Path) -> None:
        """As CSV and as LaTeX, if it has rows."""
        if not self.shown:
            return
        save_csv(stem.with_suffix(".csv"), *_header_and_cells(self.exact))
        with replacing(stem.with_suffix(".tex")) as scratch:
            scratch.write_text(as_latex(*_header_and_cells(self.shown)), "utf-8")


def _header_and_cells(rows: Sequence[Result]) -> tuple[list[str], list[list[object]]]:
    header = list(dict.fromkeys(key for row in sorted(rows, key=len, reverse=True) for key in row))
    return header, [[row.get(key, "") for key in header] for row in rows]


def of_results(folder: Path, results: Sequence[tuple[Result, dict[str, str]]]) -> tuple[str, Table]:
    """A title, and a row for each result and the settings that tell it apart.

    What all rows share goes in the title, and an empty column is left out.
    """
    unset = {key: "" for _, settings in results for key in settings if key not in SHOWN_BY_SYSTEM_COLUMNS}
    rows = [_row(result, unset | settings) for result, settings in results]
    common = [key for key in SYSTEM_COLUMNS if len({row[key] for row in rows}) == 1]
    filled = {key for row in rows for key, cell in row.items() if cell and key not in common}
    shown = [{key: cell for key, cell in row.items() if key in filled} for row in rows]
    exact = [settings | _plain_values(result, settings) for result, settings in results]
    system = [rows[0][key] for key in common if rows[0][key]]
    return ", ".join([str(folder), *system, tested_on([result for result, _ in results])]), Table(shown, exact)


def system_of(result: Result) -> str:
    """From a result, or a recipe's summary."""
    return "{feature}, {model} {size}".format(**_system(result, {})).rstrip(", ")


def tested_on(results: Sequence[Result]) -> str:
    """The data, and any degradation that all the results share."""
    data = " and ".join(dict.fromkeys(result["data"] for result in results))
    shared = [
        item for item in results[0]["conditions"].items() if all(item in r["conditions"].items() for r in results)
    ]
    degradation = " ".join(f"{key}={value}" for key, value in shared if key.startswith("degrade"))
    return f"tested on {data}" + (f", with {degradation}" if degradation else "")


def figure(measure: str, value: float | None) -> str:
    if value is None:
        return "-"
    return {"min_dcf": "{:.3f}", "eer": "{:.2%}"}.get(measure, "{:.1%}").format(value)


def _plain_values(result: Result, settings: dict[str, str]) -> Result:
    low, high = result.get("accuracy_interval") or (None, None)
    nested = ("accuracy_interval", "conditions", "seconds", "swept")
    values = {key: value for key, value in result.items() if key not in nested and key not in settings}
    if "trials" in settings:  # The setting is a path, and the measure is a count.
        values["trial_count"] = result["trials"]
    return values | ({"accuracy_low": low, "accuracy_high": high} if "accuracy" in result else {})


def _system(result: Result, settings: dict[str, str]) -> Result:
    has_encoder = result["recipe"] == "neural"  # Its codebook only gives a second opinion.
    return {
        "feature": settings.get("feature", result["feature"]),
        "model": settings.get("model", "" if has_encoder else result["model"]),
        "size": "" if has_encoder and "codebook" not in settings else f"{result['width']} x {result['codebook']}",
    }


def _row(result: Result, settings: dict[str, str]) -> Result:
    others = {key: value for key, value in settings.items() if key not in SHOWN_BY_SYSTEM_COLUMNS}
    measures = _identification(result) if "accuracy" in result else _verification(result)
    return _system(result, settings) | others | measures


def _identification(result: Result) -> Result:
    is_measured = result["accuracy"] is not None
    return {
        "correct": f"{result['correct']} of {result['trials']}" if is_measured else "",
        "unusable (wrong)": result["unusable_trials"],
        "also enrolled (left out)": result["leaked_trials"],
        **_figures(result, "accuracy"),
        "95% interval": "{:.1%} to {:.1%}".format(*result["accuracy_interval"]) if is_measured else "",
        **_figures(result, "top5"),
        "per trial": duration(result["seconds_per_trial"]),
        **_figures(result, "eer", "min_dcf"),
        "named right": result["stranger_trials"] and figure("named_right", result["named_right"]),
        "strangers named": result["stranger_trials"] and figure("strangers_named", result["strangers_named"]),
    }


def _verification(result: Result) -> Result:
    return {
        "pairs": result["trials"],
        "targets": result["target_trials"] or "",
        "recordings": result["recordings"],
        "unusable (refused)": result["unusable_trials"],
        **_figures(result, "eer", "min_dcf"),
    }


def _figures(result: Result, *measures: str) -> Result:
    return {TITLES[measure]: figure(measure, result[measure]) for measure in measures}
