"""What TensorBoard shows. Results on synthetic voices say so in their titles."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.summary_pb2 import Summary
from torch.utils.tensorboard import SummaryWriter
from torch.utils.tensorboard.summary import hparams

from torchvq.evaluation.identification import Evaluation
from torchvq.experiments.runs import sweep_label
from torchvq.output.escaping import for_terminal
from torchvq.output.tables import as_markdown
from torchvq.systems.recipe import Recipe

Result = dict[str, Any]
# The HParams page shows only the keys that all runs share, so these are always written.
SETTINGS = ("data", "feature", "width", "model", "codebook", "join", "device", "backend")
MEASURES = ("accuracy", "top5", "seconds_per_trial")


@contextmanager
def writing(folder: Path, stage: str) -> Iterator[SummaryWriter]:
    """Replaces what this stage wrote before, so that evaluating twice draws each curve once."""
    for earlier in folder.glob(f"events.out.tfevents.*.{stage}"):
        earlier.unlink()
    with SummaryWriter(str(folder), filename_suffix=f".{stage}") as writer:
        yield writer


def _prefix(result: Result) -> str:
    return "synthetic_" if result["data"].startswith("synthetic") else ""


def _write_stages(writer: SummaryWriter, command: str, seconds: dict[str, float], size: int) -> None:
    for stage, spent in seconds.items():
        writer.add_scalar(f"seconds_by_stage/{command}_{stage}", spent, size)


def write_training(
    folder: Path, recipe: Recipe, curves: Sequence[tuple[int, list[float]]], seconds: dict[str, float]
) -> None:
    """`curves` has each batch's number of speakers and their mean loss at every step."""
    with writing(folder, "train") as writer:
        for step in range(max(len(losses) for _, losses in curves)):
            total = sum(count * losses[min(step, len(losses) - 1)] for count, losses in curves)
            writer.add_scalar(f"training/{recipe.model.loss}", total / sum(count for count, _ in curves), step + 1)
        _write_stages(writer, "train", seconds, recipe.model.size)


def _write_against_size(writer: SummaryWriter, result: Result) -> None:
    group = f"{_prefix(result)}by_codebook_size"
    writer.add_scalar(f"{group}/accuracy", result["accuracy"], result["codebook"])
    writer.add_scalar(f"{group}/ms_per_identification", 1000 * result["seconds_per_trial"], result["codebook"])


def _add_picture(writer: SummaryWriter, tag: str, path: Path) -> None:
    picture = Summary.Image(encoded_image_string=path.read_bytes())
    writer._get_file_writer().add_summary(Summary(value=[Summary.Value(tag=tag, image=picture)]))


def write_evaluation(folder: Path, result: Result, evaluation: Evaluation) -> None:
    prefix = _prefix(result)
    with writing(folder, "evaluate") as writer:
        measures = {f"result/{key}": result[key] for key in MEASURES}
        # Not `add_hparams`, whose own event file would be left behind by the next evaluation.
        for summary in hparams(
            {key: result[key] for key in SETTINGS} | {"data": for_terminal(result["data"])}, measures
        ):
            writer._get_file_writer().add_summary(summary)
        for tag, value in measures.items():
            writer.add_scalar(tag, value, result["codebook"])
        _write_against_size(writer, result)
        _write_stages(writer, "evaluate", result["seconds"], result["codebook"])
        for rank, share in enumerate(evaluation.rank_curve(min(50, result["speakers"])), 1):
            writer.add_scalar(f"{prefix}rank_curve/speaker_among_best_k", share, rank)
        confusions = evaluation.confusions(20)
        table = (
            as_markdown(["speaker", "taken for", "trials"], confusions) if confusions else "No speaker was confused."
        )
        writer.add_text(f"{prefix}most_confused", table)
        if evaluation.detection.has_both:
            from torchvq.experiments import curves  # Training has no use for matplotlib.

            for key in ("eer", "min_dcf"):
                writer.add_scalar(f"{prefix}detection/{key}", result[key], result["codebook"])
            _add_picture(writer, f"{prefix}detection/det", curves.draw_det(folder, result, evaluation.detection))


def write_sweep(folder: Path, results: Sequence[Result]) -> None:
    """One line for each combination of the other swept settings, with codebook size as its step."""
    groups = defaultdict(list)
    for result in results:
        groups[sweep_label({key: value for key, value in result["swept"].items() if key != "codebook"})].append(result)
    lines = {
        label or "all": sorted(line, key=lambda r: r["codebook"]) for label, line in groups.items() if len(line) > 1
    }
    for label, line in lines.items():
        with writing(folder / "curves" / label, "evaluate") as writer:
            for result in line:
                _write_against_size(writer, result)
    if lines:  # TensorBoard smooths scalars by default, which bends so short a line. Pictures stay true.
        from torchvq.experiments import curves

        with writing(folder / "curves", "evaluate") as writer:
            for path in curves.draw_against_size(folder, lines):
                _add_picture(writer, f"{_prefix(results[0])}by_codebook_size/{path.stem}", path)
