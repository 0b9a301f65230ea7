"""A comparison as files: CSV for a spreadsheet, and a LaTeX table for a paper."""

from pathlib import Path

import pandas as pd

from recbole_rgcf.evaluation.objective import get_metric_sign
from recbole_rgcf.runtime import write_text_atomically
from recbole_rgcf.serving.export import write_tables
from recbole_rgcf.tuning.result import ComparisonRow, Result

CSV_FILE = "comparison.csv"
LATEX_FILE = "comparison.tex"

_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "[": "{[}",  # after a line break, it would open an optional argument
        "]": "{]}",
    }
)


def escape_latex(text: str) -> str:
    """Return LaTeX that prints `text`, on one line."""
    return " ".join(text.split()).translate(_LATEX_ESCAPES)


def build_comparison_frame(result: Result, test_description: str) -> pd.DataFrame:
    """Return the content of comparison.csv. A model that did not run has no figures."""
    keys = list(result.winner.test)
    records = []
    for row in result.comparison:
        low, high = row.interval or (None, None)
        records.append(
            {"dataset": result.dataset, "name": row.name, "model": row.model or row.name}
            | {key: row.test.get(key) for key in keys}
            | {f"{key}_sd": row.spreads.get(key) for key in keys}
            | {"difference_low": low, "difference_high": high, "seeds": row.seed_count}
            | {"seconds": round(row.seconds, 2) if row.test else None}
            | {"parameters": row.parameters, "note": row.note, "test": test_description}
        )
    return pd.DataFrame(records)


def _format_latex_cell(row: ComparisonRow, key: str, best_text: str) -> str:
    if key not in row.test:
        return "--"
    text = f"{row.test[key]:.4f}"
    text = rf"\textbf{{{text}}}" if text == best_text else text
    return text + (rf" $\pm$ {row.spreads[key]:.4f}" if key in row.spreads else "")


def format_comparison_latex(result: Result, test_description: str) -> str:
    """Return a `table` environment that needs the package booktabs."""
    rows = result.comparison
    keys = list(result.winner.test)
    best_texts = {}
    for key in keys:
        sign = get_metric_sign(key)
        best_texts[key] = f"{sign * max(sign * row.test[key] for row in rows if row.test):.4f}"
    table = [["Model", *map(escape_latex, keys)]]
    for row in rows:
        cells = (_format_latex_cell(row, key, best_texts[key]) for key in keys)
        table.append([escape_latex(row.label), *cells])
    header, *body = (" & ".join(cells) + r" \\" for cells in table)

    sentences = [f"{result.dataset}, {test_description}.", "The best figures are bold."]
    if (seed_count := max(row.seed_count for row in rows)) > 1:
        sentences.append(f"Mean and standard deviation over {seed_count} seeds.")
    names_by_note: dict[str, list[str]] = {}
    for row in rows:
        names_by_note.setdefault(row.note, []).append(row.name)
    sentences += [f"{', '.join(names)}: {note}." for note, names in names_by_note.items() if note]
    lines = [
        r"% Needs \usepackage{booktabs}.",
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{escape_latex(' '.join(sentences))}}}",
        rf"\begin{{tabular}}{{l{'r' * len(keys)}}}",
        *(r"\toprule", header, r"\midrule", *body, r"\bottomrule"),
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def write_comparison_files(directory: Path, result: Result, test_description: str) -> None:
    """Write `CSV_FILE` and `LATEX_FILE`.

    Args:
        directory: The run's directory.
        result: Gives the rows and the dataset's name.
        test_description: What the figures were measured on.
    """
    write_tables([build_comparison_frame(result, test_description)], directory / CSV_FILE)
    write_text_atomically(directory / LATEX_FILE, format_comparison_latex(result, test_description))
