"""The settings that every experiment has."""

from dataclasses import dataclass

from torchvq.core.distributed import ProcessGroup
from torchvq.core.errors import require_range
from torchvq.features.cache import FeatureCache, folder_named
from torchvq.kernels import Compute

GIGABYTE = 10**9
LARGEST_CACHE_GIGABYTES = 1_000_000


@dataclass(frozen=True)
class CacheSettings:
    folder: str | None = None  # By default ~/.cache/torchvq.
    gigabytes: float = 4  # 0 turns the cache off.

    def __post_init__(self) -> None:
        require_range("cache.gigabytes", self.gigabytes, 0, LARGEST_CACHE_GIGABYTES)

    def open(self) -> FeatureCache | None:
        if not self.gigabytes:
            return None
        return FeatureCache(folder_named(self.folder), int(self.gigabytes * GIGABYTE))


@dataclass(frozen=True)
class CommonSettings:
    run: str | None = None  # A folder. By default a new one under runs/, or for evaluation the latest there.
    device: str = "auto"
    backend: str = "auto"
    cache: CacheSettings = CacheSettings()

    def join(self, group: ProcessGroup) -> Compute:
        """Connect to the rest of the group, and say where this process computes."""
        if self.device != "cpu":
            group.claim_gpu()
        chosen = Compute.choose(self.device, self.backend)
        return Compute(group.join(chosen.device), chosen.backend)
