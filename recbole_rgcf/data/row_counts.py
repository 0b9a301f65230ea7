"""Account for every row of the input: each is kept, or removed for one cause."""

from dataclasses import dataclass, field, replace
from typing import Self


@dataclass(frozen=True)
class RowCounts:
    """The number of rows read and removed.

    Attributes:
        read: The number of rows in the input.
        removed: The number of rows removed by each cause, in the order of removal.
    """

    read: int
    removed: dict[str, int] = field(default_factory=dict)

    @property
    def kept(self) -> int:
        """The number of rows that no cause removed."""
        return self.read - sum(self.removed.values())

    def add_removed(self, cause: str, count: int) -> Self:
        """Return a copy with `count` more rows removed by `cause`; a count of 0 is not listed."""
        if not count:
            return self
        return replace(
            self, removed=self.removed | {cause: self.removed.get(cause, 0) + int(count)}
        )

    def format_summary(self) -> str:
        """Return one line, such as "Rows: 480 read, 3 removed (no id: 3), 477 kept"."""
        causes = ", ".join(f"{cause}: {count:,}" for cause, count in self.removed.items())
        removed = f"{self.read - self.kept:,} removed ({causes}), " if causes else ""
        return f"Rows: {self.read:,} read, {removed}{self.kept:,} kept"

    def to_record(self) -> dict[str, object]:
        """Return the keys `read`, `removed` and `kept`, with values that JSON can store."""
        return {"read": self.read, "removed": dict(self.removed), "kept": self.kept}
