"""Values and tables in Markdown."""

from collections.abc import Iterable, Sequence


def format_value(value: object) -> str:
    """Return `value` as a user types it, in backticks; None and empty values give ""."""
    if value in (None, "", (), []):
        return ""
    if isinstance(value, float):
        return f"`{value:g}`"
    return f"`{str(value).lower() if isinstance(value, bool) else value}`"


def format_choices(values: Iterable[object]) -> str:
    """Return `values`, each as `format_value` gives it, separated by commas."""
    return ", ".join(map(format_value, values))


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a table without padding, so that a changed cell changes one line."""
    lines = [
        "| " + " | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in row) + " |"
        for row in (header, *rows)
    ]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])
