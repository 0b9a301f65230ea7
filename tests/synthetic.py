"""Small seeded data with real structure, and functions that load it."""

import numpy as np
import pandas as pd

lazy from recbole_rgcf.config import parse_settings
lazy from recbole_rgcf.data.dataset import load_dataset
lazy from recbole_rgcf.data.interactions import Interactions


def generate_ratings(user_count=150, item_count=120, rows_per_user=20, seed=0):
    """Users select items by latent affinity, and rate them by affinity and biases."""
    rng = np.random.default_rng(seed)
    user_vectors = rng.normal(size=(user_count, 3))
    item_vectors = rng.normal(size=(item_count, 3))
    affinity = user_vectors @ item_vectors.T
    selected = np.argsort(-(1.5 * affinity + rng.gumbel(size=affinity.shape)))[:, :rows_per_user]
    users = np.repeat(np.arange(user_count), rows_per_user)
    items = selected.ravel()
    ratings = (
        3 + 0.7 * rng.normal(size=user_count)[users] + 0.7 * rng.normal(size=item_count)[items]
    )
    ratings += 0.3 * (affinity[users, items] - 2) + 0.3 * rng.normal(size=len(users))
    frame = pd.DataFrame(
        {
            "user_id": [f"u{index}" for index in users],
            "item_id": [f"i{index}" for index in items],
            "rating": ratings.round().clip(1, 5),
            "timestamp": 1_700_000_000 + rng.permutation(len(users)),
        }
    )
    return frame.sample(frac=1, random_state=seed, ignore_index=True)


def generate_interactions(
    seed, user_count=12, item_count=9, density=0.3, rated=False, weighted=False
):
    """Random pairs. Index 0 is padding, and some nodes may be isolated."""
    rng = np.random.default_rng(seed)
    users, items = np.nonzero(rng.random((user_count - 1, item_count - 1)) < density)
    ratings = rng.integers(1, 6, len(users)).astype(np.float32) if rated else None
    weights = rng.uniform(0.2, 3, len(users)).astype(np.float32) if weighted else None
    return Interactions(users + 1, items + 1, user_count, item_count, ratings, weights)


def load_test_dataset(source, **settings):
    return load_dataset(source, parse_settings(settings))


def load_split(source, **settings):
    return load_test_dataset(source, **settings).split


def get_id_pairs(dataset, rows):
    """The (user id, item id) pairs of `rows`, an EventLog or Interactions of `dataset`."""
    pairs = zip(rows.users, rows.items, strict=True)
    return {(dataset.user_ids[user], dataset.item_ids[item]) for user, item in pairs}


def write_recbole_dataset(frame, data_path, name="toy"):
    (data_path / name).mkdir(parents=True, exist_ok=True)
    typed = {column: f"{column}:{'token' if '_id' in column else 'float'}" for column in frame}
    frame.rename(columns=typed).to_csv(data_path / name / f"{name}.inter", sep="\t", index=False)


def generate_events(user_count=200, item_count=160, visit_count=10, repeat_share=0.0, seed=0):
    """An event log over 100 days, oldest first. Each visit is a basket with its own timestamp.

    Item n is popular around day 100 n / item_count. Users prefer one of four genres, and the items
    that follow their previous one in a fixed random cycle. `repeat_share` of the events draw from
    the user's own items.
    """
    rng = np.random.default_rng(seed)
    items = np.arange(item_count)
    successors = rng.permutation(item_count)
    rows = []
    for user in range(user_count):
        history = []
        for share in np.sort(rng.random(visit_count)):
            weights = 0.03 + np.exp(-(((items / item_count - share) / 0.15) ** 2))
            weights[items % 4 == user % 4] *= 5
            weights[successors[history[-1:]]] += 0.4 * weights.sum()
            for _ in range(rng.choice([1, 1, 1, 2, 3])):
                weights[history] = 0
                item = rng.choice(items, p=weights / weights.sum())
                history.append(
                    rng.choice(history) if history and rng.random() < repeat_share else item
                )
                rows.append((f"u{user}", f"i{history[-1]}", 1_700_000_000 + int(share * 8_640_000)))
    frame = pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp"])
    return frame.sort_values("timestamp", kind="stable", ignore_index=True)


def add_event_columns(frame, seed=0):
    """Add independent event types, ratings and quantities."""
    rng = np.random.default_rng(seed)
    return frame.assign(
        event_type=rng.choice(["view", "view", "cart", "purchase", "purchase"], len(frame)),
        rating=rng.integers(1, 6, len(frame)).astype(float),
        quantity=rng.geometric(0.4, len(frame)).astype(float),
    )


def get_event_frame(interactions):
    """The events of `interactions`, with one column for each of their arrays."""
    return pd.DataFrame(interactions.events.columns)


def measure_recall(model, history, future, count=20, is_repeatable=False):
    """Recall of `model`'s lists on the `future` pairs of the users and items of `history`."""
    columns = ["user_id", "item_id"]
    targets = future[columns].drop_duplicates()
    targets = targets[targets["user_id"].isin(history["user_id"])]
    targets = targets[targets["item_id"].isin(history["item_id"])]
    if not is_repeatable:
        joined = targets.merge(history[columns].drop_duplicates(), "left", indicator=True)
        targets = joined.loc[joined["_merge"] == "left_only", columns]
    joined = targets.merge(model.recommend(targets["user_id"].unique(), count), "left")
    return joined["rank"].notna().groupby(joined["user_id"]).mean().mean()


def split_at_test_cut(frame):
    """The events of a sorted `frame` before the default test cut, and those from it on."""
    is_test = frame["timestamp"] >= frame["timestamp"].iloc[int(0.9 * len(frame))]
    return frame[~is_test], frame[is_test]
