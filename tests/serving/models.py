"""Settings of models that train without a search, and functions that read their data."""

TWO_HOP = {"family": "two_hop", "source_damping": 0.5, "user_damping": 0.5, "target_damping": 0.15}
STATIC_BLEND = {
    "family": "blend",
    "members": [{"family": "ease"}, {"family": "two_hop"}],
    "weights": {
        name: [0.5, 0.5]
        for name in (
            "popularity",
            "ease z-score",
            "two_hop log z-score",
            "popularity gap",
        )
    },
}
TEMPORAL_BLEND = {
    "family": "blend",
    "members": [{"family": "two_hop"}, {"family": "transitions"}],
    "weights": {
        "two_hop: uniform": [1.0, 0.1, 0.0],
        "transitions: exponential": [0.5, 0.0, 0.0],
        "trend 0.1": [0.7, 0.0, 0.0],
    },
}


def list_user_items(frame, user_id):
    """The user's items, oldest first if `frame` has times."""
    rows = frame[frame["user_id"] == user_id]
    return (rows.sort_values("timestamp") if "timestamp" in rows else rows)["item_id"].tolist()
