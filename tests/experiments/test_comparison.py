"""Comparison rows against metrics and intervals that are computed separately."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from recbole_rgcf.errors import SearchError
from recbole_rgcf.evaluation.objective import Objective
from recbole_rgcf.experiments.comparison import Comparison, run_single_baseline
from recbole_rgcf.experiments.comparison_journal import ComparisonJournal
from recbole_rgcf.models.als import AlsConfig
from recbole_rgcf.models.baselines import PopularityConfig
from recbole_rgcf.models.ease import EaseConfig
from recbole_rgcf.models.gnn.config import GnnConfig
from recbole_rgcf.tuning.dispatch import Dispatcher
from recbole_rgcf.tuning.executors import Executor
from recbole_rgcf.tuning.progress import ProgressReporter
from recbole_rgcf.tuning.runner import fit_model, run_trial
from recbole_rgcf.tuning.trial import Job, TrialConfig
from recbole_rgcf.tuning.trial_store import TrialStore
from tests.synthetic import load_split

TRIAL_CONFIG = TrialConfig(Objective.create_default("ranking"))
KEY = "recall@20"


@pytest.fixture
def dispatcher():
    return Dispatcher(Executor(), TrialStore(), ProgressReporter())


def create_comparison(split, dispatcher, seed_count=1):
    evaluator = TRIAL_CONFIG.create_test_evaluator(split, split.is_temporal)
    journal = ComparisonJournal(None, KEY)
    return Comparison(split, TRIAL_CONFIG, seed_count, evaluator, dispatcher, journal)


def test_interval_is_paired_and_the_reference_comes_first(splits, dispatcher):
    split = splits["ranking"]
    evaluator = TRIAL_CONFIG.create_test_evaluator(split)
    ours, popular = (
        evaluator.collect_outcomes(fit_model(config, split.train, TRIAL_CONFIG))
        for config in (EaseConfig(), PopularityConfig())
    )
    comparison = create_comparison(split, dispatcher)
    comparison.run_baseline("Pop", PopularityConfig(), None)
    comparison.add_search(2020, EaseConfig(), ours, 3.0)
    comparison.run_baseline("Copy", EaseConfig(), None)
    reference, popularity, copy = comparison.list_rows()
    assert (reference.label, reference.interval, reference.seconds) == ("RGCF (ease)", None, 3.0)
    assert copy.interval == (0, 0)
    assert (popularity.note, popularity.spread) == ("", None)

    recalls = [
        (each["rec.topk"][:, :-1].sum(1) / each["rec.topk"][:, -1]).numpy()
        for each in (popular, ours)
    ]
    expected = stats.ttest_rel(*recalls).confidence_interval()
    assert np.mean(popularity.interval) == pytest.approx(np.mean(expected), abs=1e-6)
    assert np.ptp(popularity.interval) == pytest.approx(np.ptp(expected), rel=0.3)


def test_row_holds_the_mean_and_deviation_over_seeds(splits, dispatcher):
    split = splits["ranking"]
    config = AlsConfig(factors=4, epochs=1)
    comparison = create_comparison(split, dispatcher, 3)
    comparison.run_baseline("ALS", config, None)
    scores = [
        run_trial(Job(config, split, replace(TRIAL_CONFIG, seed=seed, evaluates_test=True))).test
        for seed in (2020, 2021, 2022)
    ]
    _, row = comparison.list_rows()
    assert row.test[KEY] == pytest.approx(np.mean([each[KEY] for each in scores]))
    assert 0 < row.spread == pytest.approx(np.std([each[KEY] for each in scores], ddof=1))
    assert row.note == "untuned"
    assert not dispatcher.store.list_trials()


def test_temporal_baselines_are_refitted_before_the_test(timed_frame, dispatcher):
    split = load_split(timed_frame, split="time")
    evaluator = TRIAL_CONFIG.create_test_evaluator(split, is_refitted=True)
    expected = evaluator.evaluate(fit_model(EaseConfig(), split.known, TRIAL_CONFIG))
    assert expected != evaluator.evaluate(fit_model(EaseConfig(), split.train, TRIAL_CONFIG))
    comparison = create_comparison(split, dispatcher)
    comparison.run_baseline("EASE", EaseConfig(), None)
    assert comparison.list_rows()[1].test == expected
    for _ in range(2):  # the second call resumes the stored trial
        trial = run_single_baseline(EaseConfig(), split, TRIAL_CONFIG, dispatcher, None)
        assert trial.test == expected


@pytest.mark.parametrize(
    ("config", "timeout_seconds", "cause"),
    [
        (EaseConfig(), 1e-9, "needs about 0 s"),
        (GnnConfig(embedding_size=10**10), None, "GB is usable"),
        (GnnConfig(loss="bpr", learning_rate=1e30, epochs=2, batches=4), None, "failed"),
    ],
)
def test_baseline_that_cannot_run_is_reported(splits, dispatcher, config, timeout_seconds, cause):
    split = splits["ranking"]
    comparison = create_comparison(split, dispatcher, 2)
    comparison.run_baseline("X", config, timeout_seconds)
    _, row = comparison.list_rows()
    assert (row.test, row.interval) == ({}, None)
    assert row.note.count(cause) == 1
    with pytest.raises(SearchError, match=cause):
        run_single_baseline(config, split, TRIAL_CONFIG, dispatcher, timeout_seconds)
