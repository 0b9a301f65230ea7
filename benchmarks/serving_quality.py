"""The accuracy of a model in service: for users whom it has not seen, and after an update."""

from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from benchmarks.harness import (
    PROGRAM,
    format_targets,
    measure_command,
    measure_function,
    measure_retrieve,
    measure_with_setup,
    print_row,
)
from recbole_rgcf.config import parse_settings
from recbole_rgcf.data.aggregation import aggregate_events
from recbole_rgcf.data.dataset import load_dataset
from recbole_rgcf.models.baselines import PopularityConfig
from recbole_rgcf.models.registry import parse_model_config
from recbole_rgcf.models.training import train_without_validation
from recbole_rgcf.outputs import build_recommender
from recbole_rgcf.runtime import use_compute_settings
from recbole_rgcf.serving.recommender import load

STATIC_DATASET = "amazon-sports-5core"
TIMED_FILE = "timed/movietweetings.inter.xz"
_LIST_LENGTH = 20
_FOLD_COUNT = 10
_DAY_SECONDS = 86_400


def _group_items(users, items):
    """Return each user's items, in their order."""
    items_by_user = defaultdict(list)
    for user, item in zip(users, items, strict=True):
        items_by_user[user].append(item)
    return items_by_user


def _compute_recalls(model, lists, target_lists):
    recalls = []
    for row, targets in enumerate(map(set, target_lists)):
        item_ids = {model.item_ids[item] for item in lists.get_list(row)[0]}
        recalls.append(len(item_ids & targets) / len(targets))
    return recalls


def compare_left_out_users(source, flat_settings, candidate):
    """Return the test users' mean recall when they are in training, and when their fold is not."""
    settings = parse_settings(flat_settings)
    dataset = load_dataset(source, settings)
    config = parse_model_config(candidate)
    known = dataset.split.known
    rows = known if known.events is None else known.events
    item_ids = np.array(dataset.item_ids, object)
    histories = _group_items(rows.users, item_ids[rows.items])
    targets = _group_items(dataset.split.test.users, item_ids[dataset.split.test.items])

    def train_model(training_rows):
        pairs = training_rows if known.events is None else aggregate_events(training_rows, True)
        with use_compute_settings(settings.seed):
            scorer = train_without_validation(config, pairs)
        return build_recommender(
            dataset, config, scorer, pairs, pairs, PopularityConfig(), settings
        )

    model = train_model(rows)
    lists = model.ranker.rank_for_users(
        [dataset.user_ids[user] for user in targets], _LIST_LENGTH, None
    )
    included_recalls = _compute_recalls(model, lists, targets.values())
    left_out_recalls = []
    for fold in range(_FOLD_COUNT):
        users = [user for user in targets if user % _FOLD_COUNT == fold]
        model = train_model(rows[~np.isin(rows.users, users)])
        lists = model.ranker.rank_for_histories(
            [model.create_history(histories[user]) for user in users], _LIST_LENGTH, None
        )
        left_out_recalls += _compute_recalls(model, lists, [targets[user] for user in users])
    return np.mean(included_recalls), np.mean(left_out_recalls)


def benchmark_histories(data_path):
    """Leave each tenth of the test users out of the default run's winner, and send their items."""
    for source in (STATIC_DATASET, str(data_path / TIMED_FILE)):
        run = measure_retrieve(f"--dataset={source}", f"--data_path={data_path}")
        arguments = source, {"data_path": data_path}, run.result["candidate"]
        measurement = measure_function(lambda a=arguments: compare_left_out_users(*a), 1)
        included, left_out = measurement.result
        note = f"Recall@20 {left_out:.4f} against {included:.4f}; "
        note += format_targets({"0.97 of included": left_out >= 0.97 * included})
        print_row("Histories of left-out users", Path(source).name, measurement, note=note)


def _score_following_period(model_directory, earlier, following):
    """Return the recall of new pairs, for the users and items of `earlier`."""
    pairs = following[["user_id", "item_id"]].drop_duplicates()
    pairs = pairs[
        pairs["user_id"].isin(earlier["user_id"]) & pairs["item_id"].isin(earlier["item_id"])
    ]
    is_repeat = pd.MultiIndex.from_frame(pairs).isin(pd.MultiIndex.from_frame(earlier[list(pairs)]))
    targets = _group_items(pairs["user_id"][~is_repeat], pairs["item_id"][~is_repeat])
    model = load(model_directory)
    lists = model.ranker.rank_for_users(list(targets), _LIST_LENGTH, None)
    return np.mean(_compute_recalls(model, lists, targets.values()))


def _create_update_function(model_directory, events_path):
    model = load(model_directory)
    return lambda: repr(model.update(events_path))


def benchmark_update(data_path, timed_file=TIMED_FILE):
    """Add the day before the latest tenth of the events, and compare with a new search."""
    events = pd.read_csv(data_path / timed_file, sep="\t", dtype=str)
    events = events.rename(columns=lambda name: name.partition(":")[0])
    times = events["timestamp"].astype(float)
    end_time = times.quantile(0.9)
    earlier = events[times < end_time]
    is_last_day = times[earlier.index] >= end_time - _DAY_SECONDS
    tables = {"old": earlier[~is_last_day], "day": earlier[is_last_day], "all": earlier}
    with TemporaryDirectory() as name:
        directory = Path(name)
        for label, table in tables.items():
            table.to_csv(directory / f"{label}.csv", index=False)

        def run_command(table_label, *flags):
            paths = directory / f"{table_label}.csv", directory / table_label
            return measure_command(
                *PROGRAM, f"--dataset={paths[0]}", f"--output={paths[1]}", *flags
            )

        original = run_command("old")
        update = run_command("day", "--mode=update", f"--saved={directory / 'old'}")
        in_process = measure_with_setup(
            lambda: _create_update_function(directory / "old", directory / "day.csv"), 1
        )
        run_command("all")
        following = events[times >= end_time]
        recalls = {
            label: _score_following_period(directory / label, earlier, following)
            for label in tables
        }
    note = (
        f"{len(tables['day']):,} events, {in_process.seconds:.2g} s from Python; Recall@20 "
        f"{recalls['day']:.4f}, new search {recalls['all']:.4f}, not updated {recalls['old']:.4f}; "
    )
    note += format_targets(
        {
            "a tenth of the time": update.seconds <= original.seconds / 10,
            "within 2%": recalls["day"] >= 0.98 * recalls["all"],
        }
    )
    print_row("Update with a day's events", Path(timed_file).name, update, original, note)
