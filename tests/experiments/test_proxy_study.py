import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from recbole_rgcf.config import parse_settings
from recbole_rgcf.data.dataset import load_dataset
from recbole_rgcf.errors import SearchError, SettingsError
from recbole_rgcf.experiments.proxy_study import PROXY_TARGETS, evaluate_method, run_proxy_study
from recbole_rgcf.metalearning.sampling import SamplingPlan
from recbole_rgcf.tuning.dispatch import Dispatcher
from recbole_rgcf.tuning.executors import open_executor
from recbole_rgcf.tuning.progress import ProgressReporter
from recbole_rgcf.tuning.trial import TrialConfig
from recbole_rgcf.tuning.trial_store import TrialStore

OVERRIDES = {"task": "rating", "epochs": 2, "n_layers": 1, "n_components": 1, "embedding_size": 64}


def run_study(frame, targets, trial_count, **values):
    """Return the record of one repeat, and its trials."""
    settings = parse_settings(OVERRIDES | values)
    store = TrialStore()
    with open_executor(settings.execution) as executor:
        record = run_proxy_study(
            load_dataset(frame, settings),
            settings,
            TrialConfig.from_settings(settings, "cpu"),
            Dispatcher(executor, store, ProgressReporter()),
            targets,
            1,
            SamplingPlan(trial_count, "short"),
        )
    return record, list(store.trials.values())


def test_method_statistics_match_scipy():
    true_scores = np.arange(8.0)
    scores = np.array([[7, 6, 5, 4, 3, 2, 1, -np.inf], [0, 7, 6, 5, 4, 1, 3, 2]])
    record = evaluate_method(scores, true_scores, np.array([*"aaaabbcc"]), time_share=0.5)
    for name, correlate in (("spearman", stats.spearmanr), ("kendall", stats.kendalltau)):
        expected = np.mean([correlate(row, true_scores).statistic for row in scores])
        assert record.correlation[name] == pytest.approx(expected)
        assert record.stability[name] == pytest.approx(correlate(*scores).statistic)
    within_head = np.mean([stats.spearmanr(row[:4], true_scores[:4]).statistic for row in scores])
    assert list(record.by_head) == ["a"]
    assert record.by_head["a"]["spearman"] == pytest.approx(within_head)
    assert record.top5_regret == pytest.approx((3 + 1) / 2 / 7)
    assert record.ranks == [4.5, 1.5, 2.5, 3.5, 4.5, 6.5, 6, 7]


def test_study_ranks_by_validation_and_records_split(timed_frame):
    record, trials = run_study(timed_frame, PROXY_TARGETS, 3, split="time")
    assert record["split"] == "time"
    assert record["candidates"] == [str(trial.model_config) for trial in trials]
    assert record["true_ranks"] == list(stats.rankdata([t.valid["rmse"] for t in trials]))
    assert not any(trial.test for trial in trials)
    assert list(record["methods"]) == [*PROXY_TARGETS, "early"]
    assert record["metric_stability"] == {}


def test_study_samples_gnn_space(frame):
    record, trials = run_study(frame, ["dm"], 3, space="gnn", task="ranking", interaction="dot")
    assert {trial.model_config.family for trial in trials} == {"residual"}
    assert record["methods"]["dm"]["by_head"] == {"dot": record["methods"]["dm"]["correlation"]}


def test_study_rejects_unknown_target_and_too_few_configs(frame):
    with pytest.raises(SettingsError, match="target must be one of"):
        run_study(frame, ["best"], 3)
    with pytest.raises(SearchError, match="Only 2 of trials=2"):
        run_study(frame, ["rm"], 2)


def test_proxy_mode_writes_result_and_report(run_cli, csv_file):
    flags = "--mode=proxy", f"--dataset={csv_file}", "--trials=4", "--repeats=2", "--target=gm,le"
    overrides = (f"--{key}={value}" for key, value in OVERRIDES.items())
    exit_code, output, _ = run_cli(*flags, *overrides, "--output=out")
    assert exit_code == 0
    assert "full training, by metric" in output
    methods = json.loads(Path("out/result.json").read_text())["methods"]
    assert list(methods) == ["gm", "le", "early"]
    assert list(methods["gm"]["by_steps"]) == [str(step) for step in range(2, 17, 2)]
    assert "by_steps" not in methods["early"]
    assert sum(methods["le"]["ranks"]) == 1 + 2 + 3 + 4
    assert Path("out/report.html").exists()
