"""Decide which column of a table has which role, from the column names alone."""

import logging
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import StrEnum

from recbole_rgcf.config import InputSettings
from recbole_rgcf.errors import DataError, format_suggestion

log = logging.getLogger(__name__)


class Role(StrEnum):
    """What a column means. The value is the role's standard column name."""

    USER = "user_id"
    ITEM = "item_id"
    RATING = "rating"
    TIME = "timestamp"
    EVENT = "event"
    WEIGHT = "weight"

    @property
    def flag(self) -> str:
        """The command-line flag that names this role's column."""
        return f"--{self.name}{'_ID' if self in ID_ROLES else ''}_FIELD"

    def get_field(self, settings: InputSettings) -> str | None:
        """Return the column name that `settings` gives for this role, or None."""
        field: str | None = getattr(settings, f"{self.name.lower()}_field")
        return field


ID_ROLES = (Role.USER, Role.ITEM)

_USER_NOUNS = "customer reviewer visitor member person client account shopper player".split()
_ITEM_NOUNS = (
    "movie product book business artist song track game article wine beer anime recipe video"
    " content news joke course app"
).split()
_TIME_PREFIXES = (
    "event interaction unixreview unix invoice order purchase transaction review rating rated"
    " click visit view watch play listen checkin orderpurchase created purchased ordered clicked"
    " visited played watched viewed listened reviewed occurred posted submitted added updated utc"
).split()
_TIME_SUFFIXES = "timestamp datetime date time at on ts dt".split()

# Simplified names in groups. The first group that has a match decides.
_NAME_GROUPS: dict[Role, list[list[str]]] = {
    Role.USER: [
        ["userid"],
        ["uid", *(f"{noun}id" for noun in _USER_NOUNS)],
        "user customer visitor reviewer".split(),
        ["username"],
    ],
    Role.ITEM: [
        ["itemid"],
        ["iid", *(f"{noun}id" for noun in _ITEM_NOUNS)],
        "item movie product asin isbn sku stockcode productcode itemcode".split(),
        ["parentasin"],
    ],
    Role.RATING: [["rating"], "ratings stars score overall bookrating starrating".split()],
    Role.TIME: [
        [name]
        for name in (
            *"timestamp datetime ts timestampms timestamputc unixreviewtime date time".split(),
            *(prefix + suffix for prefix in _TIME_PREFIXES for suffix in _TIME_SUFFIXES),
            *(f"date{prefix}" for prefix in _TIME_PREFIXES),
            *"timestamps timems tdat tstamp epoch created submitted".split(),
        )
    ],
    Role.EVENT: [
        ["event"],
        "eventtype eventname actiontype behaviortype behaviourtype interactiontype".split(),
        "action behavior behaviour".split(),
    ],
    Role.WEIGHT: [["weight"], "quantity qty playcount plays listencount".split(), ["count"]],
}


class MissingColumnError(DataError):
    """A table has no header, or lacks a required column."""


@dataclass(frozen=True)
class ColumnSelection:
    """The columns to load, as indices into the header.

    Attributes:
        names: The whole header.
        indices: Every column to load, in ascending order.
        role_indices: The column of each role that was found.
        time_part_index: A column that may hold the time of day for the dates in the `Role.TIME`
            column, or the dates for its times of day.
    """

    names: tuple[str, ...]
    indices: tuple[int, ...]
    role_indices: dict[Role, int]
    time_part_index: int | None


@dataclass(frozen=True)
class ColumnSelector:
    """The columns that a caller asks for. The attributes are `read_table`'s arguments."""

    settings: InputSettings
    required_roles: Collection[Role]
    optional_roles: Collection[Role] = ()
    extra_columns: Collection[str] = ()
    read_all_columns: bool = False
    accept_standard_names: bool = False

    @property
    def id_roles(self) -> list[Role]:
        """The required id roles, by which a header is recognised."""
        return [role for role in ID_ROLES if role in self.required_roles]

    def is_header(self, cells: Sequence[str]) -> bool:
        """Return whether `cells` name every required id column."""
        matches = [self._match_role(role, cells) for role in self.id_roles]
        if not all(matches):
            return False
        # Numbers that equal the id fields are a data row, unless they are pandas' 0, 1, 2, ...
        is_range = len(cells) > 2 and list(cells) == [str(index) for index in range(len(cells))]
        return is_range or not all(cells[indices[0]].isdigit() for indices in matches)

    def select_columns(self, names: Sequence[str], source_name: str) -> ColumnSelection:
        """Choose the columns to load.

        Args:
            names: The table's column names.
            source_name: The table's name in messages.

        Raises:
            DataError: A required role has no column, or several; or two roles share a column.
        """
        role_indices: dict[Role, int] = {}
        for role in Role:
            if role not in self.required_roles and role not in self.optional_roles:
                continue
            field, matches = role.get_field(self.settings), self._match_role(role, names)
            if field is None and len(matches) == 1 and self._is_named(matches[0], names):
                matches = []
            if len(matches) == 1:
                role_indices[role] = matches[0]
            elif matches:
                message = (
                    f"{source_name}: several columns could be the {field or role}: "
                    f"{', '.join(names[index] for index in matches)}. Name one with {role.flag}."
                )
                if role in self.required_roles or field:
                    raise DataError(message)
                log.warning("%s None of them is used.", message)
            # RecBole's yaml files name a rating and a time column even if the data has none.
            elif role in self.required_roles or (field and role in (Role.EVENT, Role.WEIGHT)):
                raise MissingColumnError(
                    f"{source_name}: no column is the {field or role}. It has {', '.join(names)};"
                    f" name one with {role.flag}.{format_suggestion(field, names) if field else ''}"
                )
        if len({role_indices.get(role) for role in ID_ROLES}) == 1 and Role.USER in role_indices:
            name = names[role_indices[Role.USER]]
            raise DataError(f"{source_name}: column {name} cannot be both user_id and item_id.")

        indices = set(role_indices.values())
        time_part_index = None
        if Role.TIME in role_indices:
            time_part_index = _find_time_part(names[role_indices[Role.TIME]], names)
        if time_part_index is not None:
            indices.add(time_part_index)
        for name in self.extra_columns:
            indices.update(match_name(name, names))
        if self.read_all_columns:
            indices.update(range(len(names)))
        return ColumnSelection(tuple(names), tuple(sorted(indices)), role_indices, time_part_index)

    def _match_role(self, role: Role, names: Sequence[str]) -> list[int]:
        if field := role.get_field(self.settings):
            matches = match_name(field, names)
            return matches or (match_name(role, names) if self.accept_standard_names else [])
        simple_names = [simplify_name(name) for name in names]
        for group in _NAME_GROUPS[role]:
            if matches := [index for index, name in enumerate(simple_names) if name in group]:
                return matches
        return []

    def _is_named(self, index: int, names: Sequence[str]) -> bool:
        """Return whether the settings give the column at `index` to some role in use."""
        roles = (*self.required_roles, *self.optional_roles)
        fields = filter(None, (role.get_field(self.settings) for role in roles))
        return any(index in match_name(field, names) for field in fields)


def _find_time_part(time_name: str, names: Sequence[str]) -> int | None:
    """Return the index of `x_time` if `time_name` is `x_date`, and the reverse; else None."""
    name = simplify_name(time_name)
    if name.endswith("date"):
        part_names = [f"{name[:-4]}time", "time", "timeofday"]
    elif name in ("time", "timestamp"):
        part_names = ["date", *(f"{prefix}date" for prefix in _TIME_PREFIXES)]
    else:
        part_names = [f"{name[:-4]}date"] if name.endswith("time") else []
    return next((index for each in part_names for index in match_name(each, names)), None)


def simplify_name(name: str) -> str:
    """Return `name` in lower case, without punctuation, spaces or a RecBole type suffix."""
    return re.sub(r"[\W_]", "", re.sub(r":(token|float)(_seq)?$", "", name.strip()).lower())


def match_name(name: str, names: Sequence[str]) -> list[int]:
    """Return the indices of `names` that equal `name`, or else equal it once simplified."""
    if name in names:
        return [index for index, other in enumerate(names) if other == name]
    simple_name = simplify_name(name) or None
    return [index for index, other in enumerate(names) if simplify_name(other) == simple_name]
