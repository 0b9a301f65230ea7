"""The rank correlation of two score vectors."""

import numpy as np
import pandas as pd


def compute_rank_correlation(
    left_scores: np.ndarray, right_scores: np.ndarray, method: str = "spearman"
) -> float:
    """Return the "spearman" or "kendall" correlation, or 0 if a side is constant.

    Scores may be infinite.
    """
    left_ranks = pd.Series(left_scores).rank()
    right_ranks = pd.Series(right_scores).rank()
    if min(left_ranks.nunique(), right_ranks.nunique()) < 2:
        return 0.0
    return float(left_ranks.corr(right_ranks, method))
