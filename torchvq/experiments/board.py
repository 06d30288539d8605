"""What TensorBoard shows. Results on synthetic voices say so in their titles."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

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
LONGEST_RANK_CURVE = 50
MOST_CONFUSIONS = 20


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


def _write_against_size(writer: SummaryWriter, result: Result) -> None:
    group = f"{tag_prefix(result['data'])}by_codebook_size"
    writer.add_scalar(f"{group}/accuracy", result["accuracy"], result["codebook"])
    writer.add_scalar(f"{group}/ms_per_identification", 1000 * result["seconds_per_trial"], result["codebook"])


def _add_picture(writer: SummaryWriter, tag: str, path: Path) -> None:
    picture = Summary.Image(encoded_image_string=path.read_bytes())
    writer._get_file_writer().add_summary(Summary(value=[Summary.Value(tag=tag, image=picture)]))


def write_evaluation(folder: Path, result: Result, evaluation: Evaluation) -> None:
    with writing(folder, "evaluate") as writer:
        _write_hparams(writer, result)
        _write_against_size(writer, result)
        _write_stages(writer, "evaluate", result["seconds"], result["codebook"])
        _write_ranking(writer, result, evaluation)
        if evaluation.detection.has_both:
            _write_detection(writer, folder, result, evaluation)


def _write_hparams(writer: SummaryWriter, result: Result) -> None:
    """Not by `add_hparams`, whose own event file would be left behind by the next evaluation."""
    settings = {key: result[key] for key in SETTINGS} | {"data": for_terminal(result["data"])}
    measures = {f"result/{key}": result[key] for key in MEASURES}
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


def _write_detection(writer: SummaryWriter, folder: Path, result: Result, evaluation: Evaluation) -> None:
    from torchvq.experiments import curves  # Training has no use for matplotlib.

    group = f"{tag_prefix(result['data'])}detection"
    for key in ("eer", "min_dcf"):
        writer.add_scalar(f"{group}/{key}", result[key], result["codebook"])
    _add_picture(writer, f"{group}/det", curves.draw_det(folder, result, evaluation.detection))


def write_sweep(folder: Path, results: Sequence[Result]) -> None:
    """One line for each combination of the other swept settings, with codebook size as its step."""
    groups = defaultdict(list)
    for result in sorted(results, key=lambda result: result["codebook"]):
        other_settings = {key: value for key, value in result["swept"].items() if key != "codebook"}
        groups[sweep_label(other_settings) or "all"].append(result)
    lines = {label: line for label, line in groups.items() if len(line) > 1}
    for label, line in lines.items():
        with writing(folder / "curves" / label, "evaluate") as writer:
            for result in line:
                _write_against_size(writer, result)
    if lines:  # TensorBoard smooths scalars by default, which bends so short a line. Pictures stay true.
        from torchvq.experiments import curves

        with writing(folder / "curves", "evaluate") as writer:
            for path in curves.draw_against_size(folder, lines):
                _add_picture(writer, f"{tag_prefix(results[0]['data'])}by_codebook_size/{path.stem}", path)
