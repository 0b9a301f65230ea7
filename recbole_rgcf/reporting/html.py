"""HTML pages that open offline, and the plotly figures of studies. All text is escaped."""

from collections.abc import Sequence
from html import escape
from importlib.util import find_spec
from pathlib import Path

lazy import jinja2

from recbole_rgcf.config import Record

type Point = tuple[float, float, str]
"""x, y and the label that hovering shows."""


def create_trace(
    name: str, points: Sequence[Point], mode: str = "markers", **attributes: object
) -> Record:
    """Return a plotly scatter trace.

    Args:
        name: Its name in the legend.
        points: Its data.
        mode: "markers", "lines" or "lines+markers".
        attributes: Other attributes of the trace, such as `marker`.
    """
    # plotly interprets tags in names and labels.
    return {
        "name": escape(name),
        "x": [x for x, _, _ in points],
        "y": [y for _, y, _ in points],
        "text": [escape(label) for _, _, label in points],
        "mode": mode,
        **attributes,
    }


def create_figure(
    title: str, x_title: str, y_title: str, traces: Sequence[Record], log_axes: str = ""
) -> Record:
    """Return a plotly figure of `traces`; `log_axes` is "", "x", "y" or "xy"."""
    axes = {
        f"{axis}axis": {
            "title": {"text": escape(text)},
            "type": "log" if axis in log_axes else "linear",
        }
        for axis, text in (("x", x_title), ("y", y_title))
    }
    layout = {**axes, "margin": {"t": 10, "r": 10, "l": 60, "b": 50}, "showlegend": True}
    return {"title": title, "data": list(traces), "layout": layout}


def read_plotly_script() -> str:
    """Return plotly.js, for a page that draws figures."""
    spec = find_spec("plotly")  # importing the package would be slower
    assert spec and spec.origin
    return (Path(spec.origin).parent / "package_data/plotly.min.js").read_text("utf-8")


def render_template(name: str, **values: object) -> str:
    """Return the page of a template in the directory `templates`.

    Args:
        name: The template's file name. It extends base.html.j2, and fills the block `content`.
        values: Its variables, among them `title`.
    """
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    return environment.get_template(name).render(**values)
