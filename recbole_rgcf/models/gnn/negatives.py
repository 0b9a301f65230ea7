"""Uniform negative sampling, with the rejection loop run on whole arrays."""

import numpy as np

from recbole_rgcf.data.interactions import Interactions


class NegativeSampler:
    """Draws the items that RecBole's uniform sampler would, from NumPy's global generator.

    Args:
        interactions: The pairs that may not be drawn.
    """

    def __init__(self, interactions: Interactions) -> None:
        self.interactions = interactions

    def sample_items(self, users: np.ndarray) -> np.ndarray:
        """Return an item outside each user's history, or index 0 for a user with every item."""
        interactions = self.interactions
        items = np.zeros(len(users), np.int64)
        pending = np.flatnonzero(interactions.user_degrees[users] < interactions.item_count - 1)
        while len(pending):
            items[pending] = np.random.randint(1, interactions.item_count, len(pending))
            pending = pending[interactions.contains_pairs(users[pending], items[pending])]
        return items
