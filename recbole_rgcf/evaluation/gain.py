"""How much better one model is than another on the same test rows."""

from dataclasses import dataclass
from enum import StrEnum

from recbole_rgcf.config import Record
from recbole_rgcf.evaluation.intervals import Interval
from recbole_rgcf.evaluation.objective import get_metric_sign


class Relation(StrEnum):
    """What the interval of a gain shows. A value is the verb between the two models."""

    BETTER = "beats"
    WORSE = "loses to"
    INSIGNIFICANT = "is within noise of"
    UNKNOWN = "is too thinly tested to compare with"


@dataclass(frozen=True)
class Gain:
    """
    Attributes:
        metric: The metric's key.
        value: The model's value.
        reference_value: That of the model with which it is compared.
        interval: The paired 95% interval of `absolute`; None if the rows give none.
    """

    metric: str
    value: float
    reference_value: float
    interval: Interval | None

    @property
    def absolute(self) -> float:
        """The difference of the values, positive if the model is the better one."""
        return get_metric_sign(self.metric) * (self.value - self.reference_value)

    @property
    def relative(self) -> float | None:
        """`absolute` over `reference_value`; None if that is 0."""
        return self.absolute / self.reference_value if self.reference_value else None

    @property
    def relation(self) -> Relation:
        if self.interval is None:
            return Relation.UNKNOWN
        if self.interval[0] > 0:
            return Relation.BETTER
        return Relation.WORSE if self.interval[1] < 0 else Relation.INSIGNIFICANT

    def to_record(self) -> Record:
        return {"absolute": self.absolute, "relative": self.relative, "interval": self.interval}
