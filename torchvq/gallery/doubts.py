"""What a gallery points out about itself: two names for one voice, and recordings under the wrong name."""

from collections.abc import Collection

import torch
from torch import Tensor

from torchvq.gallery.results import EnrolledRecording, Misfiled
from torchvq.gallery.snapshot import Snapshot
from torchvq.systems.enrollment import EnrollmentFeatures, Origin

ID_DIGITS = 8


def _places(snapshot: Snapshot, names: Collection[str]) -> Tensor:
    wanted = set(names)
    return torch.tensor([place for place, name in enumerate(snapshot.names) if name in wanted], dtype=torch.int64)


def alike(snapshot: Snapshot, new: EnrollmentFeatures) -> list[tuple[str, str]]:
    """Pairs, with a speaker of `new` in each, who have the same recording or sound like one person."""
    owners = snapshot.owners_of(new.digests.tolist())
    pairs = [(name, other) for name, digest in new.entries for other in owners[digest] if other != name]
    if new.names and snapshot.is_small and len(places := _places(snapshot, new.names)):
        names = snapshot.names
        pairs += [(names[first], names[second]) for first, second in snapshot.system.alike(snapshot.enrolled, places)]
    return sorted({(min(pair), max(pair)) for pair in pairs})


def misfiled(snapshot: Snapshot, speakers: Collection[str]) -> list[Misfiled]:
    if not speakers or not len(places := _places(snapshot, speakers)):
        return []
    names = snapshot.names
    found = sorted(snapshot.system.misfiled(snapshot.enrolled, places), key=lambda doubt: doubt[:2])
    if not found:
        return []
    doubted = snapshot.find({names[speaker] for speaker, _, _ in found})
    recordings = {name: described(snapshot.kept([row])) for name, row in doubted.items()}
    return [
        Misfiled(recordings[names[speaker]][index], None if other is None else names[other])
        for speaker, index, other in found
    ]


def described(speakers: EnrollmentFeatures) -> list[EnrolledRecording]:
    """Their recordings, in the order that the system has them."""
    return [
        EnrolledRecording(name, _recording_id(digest), *speakers.origins.get((name, digest), Origin()), seconds)
        for (name, digest), seconds in zip(speakers.entries, speakers.features.seconds.tolist())
    ]


def _recording_id(digest: int) -> str:
    return digest.to_bytes(8, signed=True).hex()[:ID_DIGITS]
