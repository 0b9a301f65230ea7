"""Read adjacency lists: each line is a user, followed by that user's items."""

import re

lazy import numpy as np
lazy import pyarrow as pa

from recbole_rgcf.config import InputSettings
from recbole_rgcf.data.readers.files import InputFile, read_blocks
from recbole_rgcf.data.readers.roles import ID_ROLES, ColumnSelector, Role
from recbole_rgcf.data.readers.rows import TableBuilder
from recbole_rgcf.data.readers.table import Table
from recbole_rgcf.errors import SettingsError


def read_adjacency(file: InputFile, selector: ColumnSelector) -> Table:
    """Read `file` as one row for each (user, item); a user without items has the item ""."""
    settings = selector.settings
    if other_roles := [role for role in selector.required_roles if role not in ID_ROLES]:
        raise SettingsError(
            f"{file.name}: --input_format=adjacency has only users and items, but a "
            f"{other_roles[0]} column is required."
        )
    header = [Role.USER.value, Role.ITEM.value]
    builder = TableBuilder(file.name, "line", header, ColumnSelector(InputSettings(), ID_ROLES))
    separator = re.compile(re.escape(settings.field_separator or "") or r"[\s,]+")
    line_number = 0
    with file.open_text() as stream:
        for block in read_blocks(stream):
            users, items, numbers = [], [], []
            for line in block.split("\n")[:-1]:
                line_number += 1
                if line.strip():
                    user, *cells = map(str.strip, separator.split(line.strip()))
                    user_items = [cell for cell in cells if cell] or [""]
                    items += user_items
                    users += [user] * len(user_items)
                    numbers += [line_number] * len(user_items)
            columns = [pa.array(users, pa.string()), pa.array(items, pa.string())]
            builder.add_columns(columns, np.array(numbers, np.int64))
    return builder.build()
