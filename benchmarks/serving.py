"""Recommending from a saved model, compared with the bare products and top-k."""

import random
import statistics
import timeit
from functools import partial
from tempfile import TemporaryDirectory

import torch

from benchmarks.harness import (
    PROGRAM,
    format_targets,
    measure_command,
    measure_function,
    measure_with_setup,
    print_row,
)
from recbole_rgcf.models.query import UserProfiles
from recbole_rgcf.models.scorers import FactorScorer
from recbole_rgcf.serving.recommender import load

DATASET = "amazon-sports-5core"
_FLAGS_BY_MODEL = {"factors": ("--family=als", "--top=1"), "default blend": ()}
_LIST_LENGTH = 20
_BATCH_SIZE = 256
_LATENCY_SAMPLE_COUNT = 500


def _score_items(scorer, query):
    if isinstance(scorer, FactorScorer):
        return scorer.user_vectors[query.users] @ scorer.item_vectors.T
    return scorer.score_items(query)


def _create_reference_function(run_directory):
    """Sum the members' scores and call torch's top-k, with no masks, ids or table."""
    model = load(run_directory)
    members = getattr(model.scorer, "members", [model.scorer])
    profiles = UserProfiles.from_parts(model.history, model.seen)

    def rank_items():
        for users in torch.arange(len(model.user_ids)).split(_BATCH_SIZE):
            query = profiles.create_query(users)
            first, *others = (_score_items(member, query) for member in members)
            sum(others, first).topk(_LIST_LENGTH)

    return rank_items


def _create_recommend_function(run_directory):
    model = load(run_directory)
    return lambda: len(model.recommend(count=_LIST_LENGTH))


def measure_user_latency(run_directory):
    """Return the median seconds of `recommend` for one uniformly drawn user."""
    model = load(run_directory)
    users = random.Random(0).sample(model.user_ids[1:], _LATENCY_SAMPLE_COUNT)
    return statistics.median(
        timeit.timeit(partial(model.recommend, user, _LIST_LENGTH), number=1) for user in users
    )


def benchmark_recommend(data_path):
    """Time the lists of all users, and the latency for one."""
    data_flags = f"--dataset={DATASET}", f"--data_path={data_path}"
    for label, model_flags in _FLAGS_BY_MODEL.items():
        with TemporaryDirectory() as directory:
            measure_command(*PROGRAM, *data_flags, *model_flags, f"--output={directory}")
            one_user = measure_function(partial(measure_user_latency, directory), 1).result
            all_users = measure_with_setup(partial(_create_recommend_function, directory), 2)
            reference = measure_with_setup(partial(_create_reference_function, directory), 2)
        note = f"one user {one_user * 1e3:.1f} ms; "
        note += format_targets({"under 3 ms": one_user < 3e-3})
        print_row(f"Recommend to all, {label}", DATASET, all_users, reference, note)
