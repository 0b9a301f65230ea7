"""One reader for interactions, pairs, id lists and feature tables, in every supported format."""

lazy from recbole_rgcf.data.readers.reading import (
    Source,
    read_features,
    read_ids,
    read_pairs,
    read_table,
)
lazy from recbole_rgcf.data.readers.roles import Role
lazy from recbole_rgcf.data.readers.table import Column, Table

__all__ = [
    "Column",
    "Role",
    "Source",
    "Table",
    "read_features",
    "read_ids",
    "read_pairs",
    "read_table",
]
