"""The table that evaluation prints."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torchvq.output.escaping import for_terminal
from torchvq.output.tables import as_text
from torchvq.output.terminal import duration

Result = dict[str, Any]

SYSTEM_COLUMNS = ("feature", "model", "size")
SHOWN_BY_SYSTEM_COLUMNS = ("feature", "model", "codebook", "feature.width")


def print_table(folder: Path, results: Sequence[Result]) -> None:
    """One row for each run. Settings that all runs share stand above it, and an empty column is left out."""
    swept = [key for key in results[0]["swept"] if key not in SHOWN_BY_SYSTEM_COLUMNS]
    rows = [_row(result, swept) for result in results]
    common = [key for key in SYSTEM_COLUMNS if len({row[key] for row in rows}) == 1]
    header = [key for key in rows[0] if key not in common and any(row[key] for row in rows)]
    data = " and ".join(dict.fromkeys(result["data"] for result in results))
    title = ", ".join([str(folder), *(rows[0][key] for key in common), f"tested on {data}"])
    cells = [[row[key] for key in header] for row in rows]
    print(for_terminal(title), as_text(header, cells), sep="\n\n")


def _row(result: Result, swept: Sequence[str]) -> dict[str, Any]:
    return {
        "feature": result["feature"],
        "model": result["model"],
        "size": f"{result['width']} x {result['codebook']}",
        **{key: result["swept"].get(key, "") for key in swept},
        "correct": f"{result['correct']} of {result['trials']}",
        "unusable (wrong)": result["unusable_trials"],
        "also enrolled (left out)": result["leaked_trials"],
        "accuracy": _share(result["accuracy"]),
        "95% interval": "{:.1%} to {:.1%}".format(*result["accuracy_interval"]),
        "top-5": _share(result["top5"]),
        "per trial": duration(result["seconds_per_trial"]),
        "EER": _share(result["eer"]),
        "minDCF": "-" if result["min_dcf"] is None else f"{result['min_dcf']:.3f}",
        "named right": result["stranger_trials"] and _share(result["named_right"]),
        "strangers named": result["stranger_trials"] and _share(result["strangers_named"]),
    }


def _share(value: float | None) -> str:
    return "-" if value is None else f"{value:.1%}"
