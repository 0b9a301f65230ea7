"""comparison.csv and comparison.tex, with names that are formulas or LaTeX commands."""

import csv
from dataclasses import replace

from recbole_rgcf.reporting.comparison_files import escape_latex, write_comparison_files
from recbole_rgcf.tuning.result import ComparisonRow


def test_escaped_text_has_no_active_character():
    assert escape_latex("a_b & 5%\n\n\\input{x} $#~^<[|") == (
        r"a\_b \& 5\% \textbackslash{}input\{x\} \$\#\textasciitilde{}\textasciicircum{}"
        r"\textless{}{[}\textbar{}"
    )


def test_files_hold_every_row_as_text_and_numbers(ranking_result, tmp_path):
    spreads = {"recall@20": 0.01, "ndcg@20": 0.02}
    ours = {"recall@20": 0.5, "ndcg@20": 0.125}
    rows = [
        ComparisonRow("RGCF", ours, 0.01, None, 3.0, "", "two_hop", "two_hop a=1", 2, spreads),
        ComparisonRow(
            "BPR", {"recall@20": 0.25, "ndcg@20": 0.2}, None, (-0.3, -0.2), 1.0, "untuned"
        ),
        ComparisonRow("EASE", {}, None, None, 0.0, "@failed: 100%", seed_count=0),
    ]
    result = replace(ranking_result, comparison=rows, dataset="=1+1_a")
    write_comparison_files(tmp_path, result, "a random 10%")

    with (tmp_path / "comparison.csv").open() as file:
        first, second, third = csv.DictReader(file)
    assert (first["dataset"], first["model"], first["ndcg@20_sd"]) == ("'=1+1_a", "two_hop", "0.02")
    assert (second["recall@20"], second["difference_low"]) == ("0.25", "-0.3")
    assert (third["recall@20"], third["seconds"], third["note"]) == ("", "", "'@failed: 100%")

    latex = (tmp_path / "comparison.tex").read_text()
    assert r"RGCF (two\_hop) & \textbf{0.5000} $\pm$ 0.0100 & 0.1250 $\pm$ 0.0200 \\" in latex
    assert r"BPR & 0.2500 & \textbf{0.2000} \\" in latex and r"EASE & -- & -- \\" in latex
    assert r"\caption{=1+1\_a, a random 10\%." in latex and r"EASE: @failed: 100\%.}" in latex


def test_smallest_error_is_bold(rating_result, tmp_path):
    rows = [
        ComparisonRow(name, {"rmse": error, "mae": error}, None, None, 1.0, "")
        for name, error in (("RGCF", 0.8), ("Mean", 1.1))
    ]
    write_comparison_files(tmp_path, replace(rating_result, comparison=rows), "all rows")
    latex = (tmp_path / "comparison.tex").read_text()
    assert r"\textbf{0.8000}" in latex and r"\textbf{1.1000}" not in latex
