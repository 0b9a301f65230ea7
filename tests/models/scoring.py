"""Train a config on small data and score every user, for comparisons with dense formulas."""

import torch

from recbole_rgcf.models.query import UserProfiles
from recbole_rgcf.models.training import create_trainer


def create_full_query(interactions, device="cpu"):
    users = torch.arange(interactions.user_count, device=device)
    return UserProfiles.from_interactions(interactions, device).create_query(users)


def compute_all_scores(config, interactions, is_anonymous=False):
    """The scores of a closed form, without the popularity fallback."""
    query = create_full_query(interactions)
    scorer = create_trainer(config, interactions).build_scorer()
    return scorer.score_items(query.to_anonymous() if is_anonymous else query).numpy()


def get_dense_matrix(interactions):
    """Return X, its row sums (users, 1) and its column sums (items,); the sums are at least 1."""
    matrix = interactions.matrix.toarray().astype(float)
    return matrix, matrix.sum(1, keepdims=True).clip(1), matrix.sum(0).clip(1)
