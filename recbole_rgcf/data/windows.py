"""Earlier validation windows inside the training rows, for logs whose own has few users."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from recbole_rgcf.data.aggregation import aggregate_events, create_targets
from recbole_rgcf.data.interactions import Interactions, Split

_MIN_TRAINING_SHARE = 0.5  # of `split.train`; models of fewer rows differ too much from the final


def iterate_earlier_windows(split: Split) -> Iterator[tuple[Interactions, Interactions]]:
    """Yield (training pairs, targets), each window ending where the previous one began.

    A window is as long as the validation window. If that is per user, it begins at each user's
    last basket with a target event.
    """
    training = split.train
    event_count = len(training.timeline.events)
    known_times = split.known.timeline.events.required_times
    is_global = known_times[event_count - 1] == training.timeline.events.required_times[-1]
    while True:
        timeline = training.timeline
        events = timeline.events
        if is_global:
            start_row = max(0, len(events) - (len(known_times) - event_count))
            is_held_out = events.required_times >= events.required_times[start_row]
        else:
            is_target = events.is_target
            start_baskets = np.zeros(events.user_count, np.int32)
            np.maximum.at(start_baskets, events.users[is_target], timeline.baskets[is_target])
            is_earlier = timeline.baskets < start_baskets[events.users]
            is_held_out = ~is_earlier & (np.bincount(events.users, is_earlier) > 0)[events.users]
        if np.count_nonzero(~is_held_out) < _MIN_TRAINING_SHARE * event_count:
            return
        earlier = events[~is_held_out].trim_id_counts()
        training = aggregate_events(earlier, True, timeline.pairs[~is_held_out])
        training = replace(training, item_features=split.train.item_features)
        targets = create_targets(events[is_held_out], training, requires_known_ids=is_global)
        if not len(targets):
            return
        yield training, targets
