"""The running mean of a factor model's predictions, in bounded memory."""

from dataclasses import dataclass

import torch
from torch import Tensor

from recbole_rgcf.models.scorers import FactorScorer


@dataclass
class _Segment:
    """The sums of the factors of consecutive samples."""

    user_sums: Tensor
    item_sums: Tensor
    sample_count: int

    def __add__(self, other: _Segment) -> _Segment:
        return _Segment(
            self.user_sums + other.user_sums,
            self.item_sums + other.item_sums,
            self.sample_count + other.sample_count,
        )


class FactorAverage:
    """Approximates the mean of U V' over samples of U (users, width) and V (items, width).

    The factors rotate slowly, so U and V can be averaged separately within a segment of consecutive
    samples, but not over all samples. When every segment is full, adjacent ones are merged.

    Args:
        max_segment_count: An even number. The mean has `width` columns for each segment.
    """

    def __init__(self, max_segment_count: int) -> None:
        self.max_segment_count = max_segment_count
        self.segment_length = 1
        self.segments: list[_Segment] = []

    @property
    def sample_count(self) -> int:
        return sum(segment.sample_count for segment in self.segments)

    def add_sample(self, sample: FactorScorer) -> None:
        """Include the factors of `sample`, which are copied."""
        if self.sample_count == self.max_segment_count * self.segment_length:
            pairs = zip(self.segments[::2], self.segments[1::2], strict=True)
            self.segments = [earlier + later for earlier, later in pairs]
            self.segment_length *= 2
        if self.segments and (segment := self.segments[-1]).sample_count < self.segment_length:
            segment.user_sums.add_(sample.user_vectors)
            segment.item_sums.add_(sample.item_vectors)
            segment.sample_count += 1
        else:
            segment = _Segment(sample.user_vectors.clone(), sample.item_vectors.clone(), 1)
            self.segments.append(segment)

    def build_scorer(self) -> FactorScorer:
        """Return the mean prediction, with the segments' factors concatenated."""
        sample_count = self.sample_count
        return FactorScorer(
            torch.cat([segment.user_sums / segment.sample_count for segment in self.segments], 1),
            torch.cat([segment.item_sums / sample_count for segment in self.segments], 1),
        )

    def compute_moments(self, power: int) -> tuple[Tensor, Tensor]:
        """Return for U and for V the mean, over all samples, of their segment's mean ** `power`."""
        user_moments = torch.zeros_like(self.segments[0].user_sums)
        item_moments = torch.zeros_like(self.segments[0].item_sums)
        for segment in self.segments:
            weight = segment.sample_count / self.sample_count
            user_moments += (segment.user_sums / segment.sample_count) ** power * weight
            item_moments += (segment.item_sums / segment.sample_count) ** power * weight
        return user_moments, item_moments
