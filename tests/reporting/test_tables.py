from dataclasses import replace

import pytest

from recbole_rgcf.ensemble.blend import BlendConfig
from recbole_rgcf.models.als import AlsConfig
from recbole_rgcf.models.ease import EaseConfig
from recbole_rgcf.reporting.tables import (
    build_summary_table,
    build_valid_test_table,
    format_summary,
    format_table,
)
from recbole_rgcf.tuning.result import ComparisonRow


@pytest.fixture(params=["ranking_result", "rating_result"])
def result(request):
    return request.getfixturevalue(request.param)


def test_table_keeps_trailing_zeros_and_leaves_missing_metrics_empty():
    text = format_table(build_valid_test_table({"rmse": 1.0}, {"rmse": 0.5, "mae": 0.25}))
    expected = [["valid", "1.0000"], ["test", "0.5000", "0.2500"]]
    assert [line.split() for line in text.splitlines()[2:]] == expected


def test_every_baseline_is_a_row_and_one_row_is_saved(result):
    rows = {label: cells for label, *cells in build_summary_table(result)[1:]}
    for name, scores in result.baseline_scores.items():
        assert rows[name][1:] == [f"{value:.4f}" for value in scores.test.values()]
    [saved] = [cells for label, cells in rows.items() if label.endswith("(saved)")]
    assert saved[0] == f"{result.valid[result.metric]:.4f}"


def test_rows_name_the_best_trial_and_the_blend(ranking_result):
    single = replace(ranking_result.single, candidate=EaseConfig())
    blend = replace(single, candidate=BlendConfig(members=(EaseConfig(), AlsConfig())))
    table = build_summary_table(replace(ranking_result, single=single, blend=blend, winner=blend))
    assert [row[0] for row in table[-2:]] == ["best single: ease", "blend of ease + als (saved)"]


def test_summary_has_intervals_split_verdict_and_row_counts(result):
    summary = format_summary(result, "program")
    for key, (low, high) in result.winner.intervals.items():
        assert f"{key} {result.test[key]:.4f} (95% interval {low:.4f} to {high:.4f})" in summary
    assert summary.count("95% interval") == 3
    gain = result.test[result.metric] / result.baselines[result.baseline_name][result.metric] - 1
    assert f"Gain: +{abs(gain):.{int(abs(gain) < 1)}%} (95% interval +" in summary
    assert result.split_description in summary and result.verdict in summary
    assert "3,000 read" in summary and "Next:" not in summary


def test_summary_of_a_run_without_trials_names_the_baseline(ranking_result):
    baseline = ranking_result.baseline_scores["popularity"]
    result = replace(ranking_result, trials=[], single=None, blend=None, winner=baseline)
    summary = format_summary(result, "program")
    assert "popularity (saved)" in summary and "Saved model: popularity" in summary
    assert "single" not in summary


def test_comparison_shows_skipped_models_without_figures(ranking_result):
    rows = [
        ComparisonRow("BPR", {"recall@20": 0.25}, 0.01, (-0.2, -0.1), 3.0, "untuned"),
        ComparisonRow("EASE", {}, None, None, 0.0, "skipped"),
    ]
    summary = format_summary(replace(ranking_result, comparison=rows), "program")
    lines = [" ".join(line.split()) for line in summary.splitlines()]
    assert {"BPR 0.2500 0.0100 -0.2000 to -0.1000 3.0 untuned", "EASE skipped"} <= set(lines)
