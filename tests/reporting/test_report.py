import json
import re
from dataclasses import replace
from html import escape, unescape
from pathlib import Path

import pandas as pd
import pytest

import recbole_rgcf
from recbole_rgcf.data.row_counts import RowCounts
from recbole_rgcf.ensemble.blend import BlendConfig
from recbole_rgcf.evaluation.gain import Gain
from recbole_rgcf.models.als import AlsConfig
from recbole_rgcf.models.ease import EaseConfig
from recbole_rgcf.reporting.report import render_report
from recbole_rgcf.tuning.result import ComparisonRow
from tests.reporting.browser import load_in_browser

MARKUP = '"></style><img src=x onerror="document.title=1">'


def get_text(page):
    return " ".join(
        unescape(re.sub(r"<style.*?</style>|<.*?>", " ", page, flags=re.DOTALL)).split()
    )


@pytest.fixture(scope="module")
def page_with_markup(shop_events):
    """Every id, title, event type, name and setting holds markup, and some are very long."""
    columns = "user_id", "item_id", "event_type"
    events = shop_events.assign(**{name: MARKUP + shop_events[name] for name in columns})
    items = pd.DataFrame({"item_id": events["item_id"].unique()})
    items = items.assign(title=MARKUP + "W" * 200, group=(items.index % 5).astype(str) + MARKUP)
    result = recbole_rgcf.retrieve(events, top=2, item_features=items, use_gpu=False)
    result = replace(
        result,
        dataset=MARKUP,
        split_description=MARKUP,
        row_counts=RowCounts(2, {MARKUP: 1}),
        config={"USER_ID_FIELD": MARKUP},
        comparison=[ComparisonRow(MARKUP, result.test, 0.1, (-0.2, -0.1), 1.0, MARKUP)],
    )
    return render_report(result)


@pytest.mark.parametrize("name", ["ranking_result", "rating_result"])
def test_page_leads_with_the_verdict_and_ends_with_every_trial(request, name):
    result = request.getfixturevalue(name)
    page = render_report(result)
    sections = "verdict split users segments coverage model use search"
    assert re.findall(r'<section id="(\w+)"', page) == sections.split()
    text = get_text(page)
    low, high = result.winner.intervals[result.metric]
    assert f"{result.test[result.metric]:.4f} (95% interval {low:.4f} to {high:.4f})" in text
    assert result.split_description in text and result.verdict in text and "3,000 read" in text
    assert all(f"<td>{trial.model_config}</td>" in page for trial in result.trials)
    assert "divided at random" in text and "trained again" not in text


@pytest.mark.parametrize(
    ("gain", "expected"),
    [
        (Gain("recall@20", 0.3, 0.2, (0.05, 0.15)), "beats .* 50.0% higher .* .25.0% to .75.0%"),
        (Gain("rmse", 0.9, 1.0, (0.05, 0.15)), "beats .* 10.0% lower"),
        (
            Gain("recall@20", 0.1, 0.2, (-0.15, -0.05)),
            "loses to .* 50.0% lower .* -75.0% to -25.0%",
        ),
        (Gain("recall@20", 0.21, 0.2, (-0.01, 0.03)), "not clearly better .* includes zero"),
        (Gain("recall@20", 0.5, 0.0, None), "cannot tell .* 0.5000 higher"),
    ],
)
def test_verdict_follows_the_interval(ranking_result, gain, expected):
    page = render_report(replace(ranking_result, gain=gain))
    assert re.search(expected, get_text(page.partition("on the test rows</h3>")[0]))


def test_page_describes_each_member_of_a_blend(ranking_result):
    blend = BlendConfig(members=(EaseConfig(), AlsConfig()))
    winner = replace(ranking_result.winner, candidate=blend)
    page = render_report(replace(ranking_result, winner=winner))
    assert "A blend of 2 models" in page
    assert "Regress each item" in page and "Alternating least squares" in page


def test_page_without_trials_shows_the_baseline(ranking_result):
    baseline = ranking_result.baseline_scores["popularity"]
    result = replace(ranking_result, trials=[], single=None, blend=None, winner=baseline, gain=None)
    text = get_text(render_report(result))
    assert "popularity (saved)" in text and "No trained model beat" in text


def test_sample_users_setting_removes_every_id_from_the_same_run(run_cli, frame):
    frame.assign(user_id="private-" + frame["user_id"]).to_csv("data.csv", index=False)
    flags = "--dataset=data.csv", "--top=1", "--family=two_hop", "--output=out"
    assert run_cli(*flags)[0] == 0
    page = Path("out/report.html").read_text()
    assert page.count("private-") == 3 and "--sample_users=0" in page
    assert "private-" not in Path("out/result.json").read_text()
    assert run_cli(*flags, "--sample_users=0")[0] == 0
    page = Path("out/report.html").read_text()
    assert "private-" not in page and 'id="users"' not in page and 'id="segments"' in page
    exit_code, _, errors = run_cli(*flags, "--sample_users=-1")
    assert exit_code == 2 and "sample_users=-1" in errors


def test_users_text_is_escaped_and_nothing_is_loaded(page_with_markup):
    assert not re.search(r"<(img|script|link)|url\(|https?:", page_with_markup)
    assert get_text(page_with_markup).count(f"{MARKUP}WWW") > 30
    assert 'class="timeline"' in page_with_markup and "cut by time" in page_with_markup


def test_nothing_overflows_a_narrow_or_wide_browser(page_with_markup, tmp_path):
    frame = f'<iframe style="width: {{}}px" srcdoc="{escape(page_with_markup)}"></iframe>'
    script = """onload = () => document.body.textContent = JSON.stringify(
        Array.from(frames, ({document}) => [
            document.querySelectorAll("section").length,
            [...document.querySelectorAll("html, section, table")].filter(
                element => element.scrollWidth > element.clientWidth + 1
            ).map(element => element.id || element.tagName),
        ]))"""
    frames = "".join(frame.replace("{}", width, 1) for width in ("360", "760", "1200"))
    document = load_in_browser(f'<meta charset="utf-8">{frames}<script>{script}</script>', tmp_path)
    assert json.loads(get_text(document)) == [[9, []]] * 3
