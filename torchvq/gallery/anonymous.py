"""Labels such as `speaker_1`, which stand for one voice only within one recording."""

import itertools
import re
from collections import defaultdict
from pathlib import PurePath

from torchvq.gallery.snapshot import Snapshot
from torchvq.systems.enrollment import EnrollmentFeatures

# What diarizers and transcribers write: speaker_1, SPEAKER_00, Speaker A, spk2, S1, B, 0.
ANONYMOUS = re.compile(r"(speaker|spkr?|voice|cluster)[\s_#-]*(\d+|[a-z])|s?\d{1,2}|[a-z]", re.IGNORECASE)


def kept_apart(speakers: EnrollmentFeatures, snapshot: Snapshot | None) -> EnrollmentFeatures:
    """Where such a label is taken by another recording's voice, it becomes `speaker_1 (episode2)`."""
    claimed: defaultdict[str, set[int]] = defaultdict(set)  # By this call.

    def is_free(name: str, digest: int) -> bool:
        if snapshot and snapshot.find([name]):
            return name in snapshot.owners_of([digest])[digest]
        return claimed[name] <= {digest}

    def name_for(label: str, digest: int) -> str:
        if not ANONYMOUS.fullmatch(label):
            return label
        stem = PurePath(speakers.origins[label, digest].file).stem
        numbered = (f"{label} ({stem}, {number})" for number in itertools.count(2))
        name = next(name for name in itertools.chain([label, f"{label} ({stem})"], numbered) if is_free(name, digest))
        claimed[name].add(digest)
        return name

    in_order_of_files = sorted(speakers.entries, key=lambda entry: speakers.origins[entry].file)
    names = {entry: name_for(*entry) for entry in in_order_of_files}
    return speakers.given_to([names[entry] for entry in speakers.entries])
