"""What TensorBoard shows. Results on synthetic voices say so in their titles."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from tensorboard.compat.proto.summary_pb2 import Summary
from torch.utils.tensorboard import SummaryWriter
from torch.utils.tensorboard.summary import hparams

from torchvq.evaluation.identification import Evaluation
from torchvq.experiments.curves import SIZE, Axis
from torchvq.experiments.evaluations import DEFAULT, Result, unique_label
from torchvq.output.escaping import for_terminal
from torchvq.output.tables import as_markdown
from torchvq.systems.recipe import Recipe

# The HParams page shows only the keys that all runs share, so these are always written.
SETTINGS = ("data", "feature", "width", "model", "codebook", "join", "device", "backend")
MEASURES = ("accuracy", "top5", "eer", "seconds_per_trial")
LONGEST_RANK_CURVE = 50
MOST_CONFUSIONS = 20
CURVES = "curves"


@contextmanager
def writing(folder: Path, stage: str) -> Iterator[SummaryWriter]:
    """Replaces what this stage wrote before, so that evaluating twice draws each curve once."""
    for earlier in folder.glob(f"events.out.tfevents.*.{stage}"):
        earlier.unlink(missing_ok=True)
    with SummaryWriter(str(folder), filename_suffix=f".{stage}") as writer:
        yield writer


def tag_prefix(data: str) -> str:
    """`data` is a corpus's description."""
    return "synthetic_" if data.startswith("synthetic") else ""


def _write_stages(writer: SummaryWriter, command: str, seconds: dict[str, float], size: int) -> None:
    for stage, spent in seconds.items():
        writer.add_scalar(f"seconds_by_stage/{command}_{stage}", spent, size)


class LossCurve(NamedTuple):
    """Of one batch of speakers."""

    speakers: int
    mean_losses: list[float]  # At every step.

    def total_at(self, step: int) -> float:
        """A batch that has converged stays at its last loss."""
        return self.speakers * self.mean_losses[min(step, len(self.mean_losses) - 1)]


def write_training(folder: Path, recipe: Recipe, curves: Sequence[LossCurve], seconds: dict[str, float]) -> None:
    speakers = sum(curve.speakers for curve in curves)
    steps = max((len(curve.mean_losses) for curve in curves), default=0)
    with writing(folder, "train") as writer:
        for step in range(steps):
            total = sum(curve.total_at(step) for curve in curves)
            writer.add_scalar(f"training/{recipe.model.loss}", total / speakers, step + 1)
        _write_stages(writer, "train", seconds, recipe.model.size)


def _write_point(writer: SummaryWriter, axis: Axis, result: Result) -> None:
    group = tag_prefix(result["data"]) + axis.tag
    step = round(axis.value(result) * axis.steps_per_unit)
    for key in ("accuracy", "eer"):
        if result.get(key) is not None:
            writer.add_scalar(f"{group}/{key}", result[key], step)
    if axis is SIZE:
        writer.add_scalar(f"{group}/ms_per_identification", 1000 * result["seconds_per_trial"], step)


def _add_picture(writer: SummaryWriter, tag: str, path: Path) -> None:
    picture = Summary.Image(encoded_image_string=path.read_bytes())
    writer._get_file_writer().add_summary(Summary(value=[Summary.Value(tag=tag, image=picture)]))


def write_evaluation(folder: Path, result: Result, evaluation: Evaluation | None = None) -> None:
    """A list of trials has no `evaluation`."""
    with writing(folder, "evaluate") as writer:
        _write_hparams(writer, result)
        _write_point(writer, SIZE, result)
        _write_stages(writer, "evaluate", result["seconds"], result["codebook"])
        if evaluation and result["accuracy"] is not None:
            _write_ranking(writer, result, evaluation)
        if result["eer"] is not None:
            _write_detection(writer, folder, result)


def _write_hparams(writer: SummaryWriter, result: Result) -> None:
    """Not by `add_hparams`, whose own event file would be left behind by the next evaluation."""
    settings = {key: result.get(key, 1) for key in SETTINGS} | {"data": for_terminal(result["data"])}
    measures = {f"result/{key}": result[key] for key in MEASURES if result.get(key) is not None}
    for summary in hparams(settings, measures):
        writer._get_file_writer().add_summary(summary)
    for tag, value in measures.items():
        writer.add_scalar(tag, value, result["codebook"])


def _write_ranking(writer: SummaryWriter, result: Result, evaluation: Evaluation) -> None:
    """The cumulative match characteristic, and the commonest confusions."""
    prefix = tag_prefix(result["data"])
    shares = evaluation.rank_curve(min(LONGEST_RANK_CURVE, result["speakers"]))
    for rank, share in enumerate(shares, 1):
        writer.add_scalar(f"{prefix}rank_curve/speaker_among_best_k", share, rank)
    confusions = evaluation.confusions(MOST_CONFUSIONS)
    table = as_markdown(["speaker", "taken for", "trials"], confusions)
    writer.add_text(f"{prefix}most_confused", table if confusions else "No speaker was confused.")


def _write_detection(writer: SummaryWriter, folder: Path, result: Result) -> None:
    group = f"{tag_prefix(result['data'])}detection"
    for key in ("eer", "min_dcf"):
        writer.add_scalar(f"{group}/{key}", result[key], result["codebook"])
    _add_picture(writer, f"{group}/det", folder / "det.png")


def write_line(parent: Path, others: dict[str, str], axis: Axis, line: Sequence[Result]) -> None:
    """A run of its own, named by the `others` of its settings, whose step is the setting of `axis`."""
    with writing(parent / CURVES / (unique_label(others) or "all"), axis.tag) as writer:
        for result in line:
            _write_point(writer, axis, result)


def write_pictures(folder: Path, data: str, pictures: dict[str, Path]) -> None:
    """Those of an evaluation's `folder`. TensorBoard smooths scalars, which bends a short line, but not pictures."""
    run = folder.parents[1] / CURVES
    with writing(run if folder.name == DEFAULT else run / folder.name, "pictures") as writer:
        for tag, path in pictures.items():
            _add_picture(writer, tag_prefix(data) + tag, path)
