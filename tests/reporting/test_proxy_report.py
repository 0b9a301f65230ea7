import json
import re

from recbole_rgcf.reporting.proxy_report import build_proxy_table, render_proxy_report
from tests.reporting.browser import load_in_browser

METHOD = {
    "stability": {},
    "correlation": {"spearman": 0.5, "kendall": 1 / 3},
    "top5_regret": 0.0123,
    "time_share": 0.25,
    "ranks": [2.0, 1.0, 3.0],
}
RECORD = {
    "dataset": "<img src=x>",
    "task": "ranking",
    "split": "user",
    "candidates": ["a", "b", "c"],
    "true_ranks": [1.0, 2.0, 3.0],
    "metric_stability": {"spearman": 0.9, "kendall": 0.8},
    "loss_stability": {},
    "methods": {
        "rm": METHOD | {"by_steps": {"2": {"spearman": -0.5}, "4": {"spearman": 0.5}}},
        "early": METHOD,
    },
}


def test_table_leaves_missing_correlations_empty():
    assert build_proxy_table(RECORD)[1:] == [
        ["full training, by metric", "0.90 / 0.80", "", "", "100%"],
        ["full training, by loss", "", "", "", "100%"],
        ["rm", "", "0.50 / 0.33", "0.012", "25%"],
        ["early", "", "0.50 / 0.33", "0.012", "25%"],
    ]


def test_report_plots_ranks_and_steps_and_escapes_dataset_name():
    page = render_proxy_report(RECORD)
    assert "<h1>ReG-NAS on &lt;img src=x&gt;: ranking</h1>" in page
    rank_points, step_points = (
        {trace["name"]: (trace["x"], trace["y"]) for trace in figure["data"]}
        for figure in json.loads(re.search(r"^const figures = (.*);$", page, re.MULTILINE)[1])
    )
    assert rank_points == dict.fromkeys(["rm", "early"], ([1, 2, 3], [2, 1, 3]))
    assert step_points == {"rm": ([2, 4], [-0.5, 0.5])}


def test_figures_are_drawn_offline_in_a_browser(tmp_path):
    document = load_in_browser(render_proxy_report(RECORD), tmp_path)
    assert document.count('class="chart js-plotly-plot"') == 2
