"""Apply DuckDB's scalar functions to a column in memory."""

from collections.abc import Sequence

lazy import duckdb
lazy import pyarrow as pa

from recbole_rgcf.data.readers.table import Cells


def open_connection() -> duckdb.DuckDBPyConnection:
    """Return an in-memory connection that cannot open files or URLs, or install extensions."""
    connection = duckdb.connect(
        config={
            "enable_external_access": False,
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "threads": pa.cpu_count(),
        }
    )
    connection.execute("SET enable_progress_bar = false")
    return connection


def run_query(
    connection: duckdb.DuckDBPyConnection,
    query: str,
    cells: Cells,
    parameters: Sequence[object] = (),
) -> Cells:
    """Run `query` on the table `cells`, whose one column is `cell`.

    Args:
        connection: From `open_connection`.
        query: A constant statement. Text from a user or a file belongs in `parameters`.
        cells: The column.
        parameters: The values of the query's placeholders.

    Returns:
        The first column of the result.
    """
    connection.register("cells", pa.table({"cell": cells}))
    return connection.sql(query, params=list(parameters)).to_arrow_table().column(0)
