"""Feature tables that describe the latent vectors behind `synthetic.generate_ratings`."""

import numpy as np
import pandas as pd


def generate_feature_tables(user_count=150, item_count=120, seed=0):
    """Return the user and the item table, for `generate_ratings` with the same arguments."""
    rng = np.random.default_rng(seed)
    tables = []
    for side, count in (("user", user_count), ("item", item_count)):
        vectors = rng.normal(size=(count, 3))
        columns = {
            f"{side}_id": [f"{side[0]}{index}" for index in range(count)],
            "octant": ["".join("np"[int(value > 0)] for value in row) for row in vectors],
            "tags": ["|".join(f"axis{n}:{round(v)}" for n, v in enumerate(row)) for row in vectors],
            "size": np.linalg.norm(vectors, axis=1).round(2),
        }
        tables.append(pd.DataFrame(columns))
    return tables


USER_TABLE, ITEM_TABLE = generate_feature_tables()
NEW_USERS = [f"u{index}" for index in range(15)]
NEW_ITEMS = [f"i{index}" for index in range(20)]


def remove_new_ids(frame):
    """Return `frame` without the rows of `NEW_USERS` and `NEW_ITEMS`."""
    return frame[~frame.user_id.isin(NEW_USERS) & ~frame.item_id.isin(NEW_ITEMS)]
