"""GMM supervectors (Campbell, Sturim and Reynolds, 2006): how speech departs from two UBMs, component by component.

Under the fine UBM, that is how its means shift. Under the coarse one it is how its features vary together, which
another microphone hardly changes.

`shared` holds the `centre` (d,) and `whitening` (d, d) of all frames, and the UBMs under `fine/` and `coarse/`. Each
UBM has its WCCN, `local` (M, d, d), and perhaps a NAP, `directions` (k, D) and `damping` (k,).
"""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import normalize

from torchvq.core.memory import workspace
from torchvq.core.ragged import Ragged
from torchvq.core.tensor_file import section
from torchvq.kernels import Kernels
from torchvq.models.base import Tensors
from torchvq.models.gmm.statistics import EMPTY_COUNT
from torchvq.models.supervector.nap import apply_nap_
from torchvq.models.supervector.settings import SupervectorSettings
from torchvq.models.supervector.ubm import alignment
from torchvq.models.whitening import whiten

FINE = "fine/"
COARSE = "coarse/"
# The logarithm's series holds only for small departures, so its square term fades past this mean square.
SERIES_REACH = 0.25


def in_ubm_space(frames: Ragged, shared: Tensors) -> Ragged:
    return whiten(frames, shared["whitening"], shared["centre"])


def supervectors(frames: Ragged, shared: Tensors, settings: SupervectorSettings, kernels: Kernels) -> Iterator[Tensor]:
    """(u, D) of unit length, for one run of sequences after another. Both parts weigh the same."""
    for parts in parts_before_nap(frames, shared, settings, kernels):
        for prefix, part in parts.items():
            if prefix + "directions" in shared:
                apply_nap_(part, shared[prefix + "directions"], shared[prefix + "damping"])
        yield torch.cat([*parts.values()], 1).mul_(len(parts) ** -0.5)


def parts_before_nap(
    frames: Ragged, shared: Tensors, settings: SupervectorSettings, kernels: Kernels
) -> Iterator[Tensors]:
    """Each UBM's part, of unit length, for few enough sequences at a time that their statistics stay in the cache."""
    fine = section(shared, FINE)
    coarse = section(shared, COARSE)
    batch = max(1, workspace(frames.rows.device) // coarse["local"].numel())
    for start in range(0, len(frames), batch):
        whitened = in_ubm_space(frames.select(slice(start, start + batch)), shared)
        yield {
            FINE: normalize(_mean_shifts(whitened, fine, settings, kernels)),
            COARSE: normalize(_covariance_shifts(whitened, coarse, settings, kernels)),
        }


def scatters(frames: Ragged, ubm: Tensors, settings: SupervectorSettings, kernels: Kernels) -> tuple[Tensor, Tensor]:
    """Degrees of freedom (U, M, 1, 1), and the scatter (U, M, d, d) around each sequence's own mean in a component."""
    moments = kernels.posterior_moments(frames, *alignment(ubm, settings), ubm["means"].shape[1])
    counts = moments[..., -1:, -1:]
    sums = moments[..., -1:, :-1]
    products = moments[..., :-1, :-1]
    means = sums / (counts + EMPTY_COUNT)
    scatter = torch.addcmul(products, sums.mT, means, value=-1)
    freedom = counts.square() / (counts + 1)  # About one less than the count, and never negative.
    return freedom, scatter


def _mean_shifts(frames: Ragged, ubm: Tensors, settings: SupervectorSettings, kernels: Kernels) -> Tensor:
    """MAP-adapted means less the UBM's, after WCCN: (U, M * d)."""
    counts, sums, _ = kernels.posterior_sums(frames, *alignment(ubm, settings), squares=False)
    counts = counts[..., None]
    centred_sums = torch.addcmul(sums, counts, ubm["means"], value=-1)
    whitened_sums = (centred_sums.transpose(0, 1) @ ubm["local"]).transpose(0, 1)
    scales = ubm["weights"][:, None] ** settings.weight_exponent / (counts + settings.mean_relevance)
    return (whitened_sums * scales).flatten(1)


def _covariance_shifts(frames: Ragged, ubm: Tensors, settings: SupervectorSettings, kernels: Kernels) -> Tensor:
    """The upper triangles of MAP-adapted covariances less the identity, after WCCN: (U, M * d * (d + 1) / 2)."""
    # Components first, so that WCCN is one product for each component, from each side.
    freedom, scatter = (part.transpose(0, 1) for part in scatters(frames, ubm, settings, kernels))
    wccn = ubm["local"]
    half_whitened = (scatter.flatten(1, 2) @ wccn).view(scatter.shape)
    shifts = (half_whitened.mT.flatten(1, 2) @ wccn).view(scatter.shape)
    _diagonals(shifts).sub_(freedom[..., 0])
    shifts.div_(freedom + settings.covariance_relevance)
    _compress_(shifts, settings.covariance_compression)
    return _upper_triangles(shifts).transpose(0, 1).flatten(1)


def _compress_(shifts: Tensor, compression: float) -> None:
    """Move each matrix E towards log(I + E) = E - E^2 / 2 + ..., in place."""
    squares = shifts @ shifts
    mean_square = _diagonals(squares).mean(-1, keepdim=True)
    _diagonals(squares).sub_(mean_square)  # Or all short clips would lean the same way, and so resemble each other.
    fading = (1 + mean_square[..., None] / SERIES_REACH).rsqrt_()
    shifts.addcmul_(squares, fading, value=-compression)


def _diagonals(matrices: Tensor) -> Tensor:
    return matrices.diagonal(dim1=-2, dim2=-1)


def _upper_triangles(matrices: Tensor) -> Tensor:
    width = matrices.shape[-1]
    rows, columns = torch.triu_indices(width, width, device=matrices.device)
    return matrices.flatten(-2).index_select(-1, rows * width + columns)
