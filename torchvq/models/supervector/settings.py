"""How frames become a supervector, and what that asks of the frames."""

from dataclasses import dataclass

from torchvq.core.errors import require_range

MOST_FEATURES = 1024
MOST_RELEVANCE = 1_000_000


@dataclass(frozen=True, kw_only=True)
class SupervectorSettings:
    """The columns of frames must run from broad to fine: the low cepstra first, then whatever should join them in
    covariances, then the rest. Two settings count leading columns, and frames with fewer are used whole.

    alignment_features: the leading columns that decide a frame's posteriors under a UBM.
    covariance_features: the leading columns that the coarse UBM models, and whose covariances are taken.
    mean_relevance: MAP relevance factor, the frames that a component needs before its mean's shift counts half.
    covariance_relevance: the same for its covariance.
    weight_exponent: a component's shift is scaled by its weight to this power. The KL kernel has 0.5.
    covariance_compression: how far covariances move towards their matrix logarithm, so that loud events count less.
    """

    alignment_features: int = 24
    covariance_features: int = 40
    mean_relevance: float = 16.0
    covariance_relevance: float = 40.0
    weight_exponent: float = 0.25
    covariance_compression: float = 0.3

    def __post_init__(self) -> None:
        require_range("model.covariance_features", self.covariance_features, 1, MOST_FEATURES)
        require_range("model.alignment_features", self.alignment_features, 1, self.covariance_features)
        require_range("model.mean_relevance", self.mean_relevance, 1, MOST_RELEVANCE)
        require_range("model.covariance_relevance", self.covariance_relevance, 1, MOST_RELEVANCE)
        require_range("model.weight_exponent", self.weight_exponent, 0, 1)
        require_range("model.covariance_compression", self.covariance_compression, 0, 1)
