"""What a trainer needs to continue from a fit of its config to fewer rows."""

from dataclasses import dataclass

from torch import Tensor

from recbole_rgcf.models.query import Query
from recbole_rgcf.models.scorers import Scorer
from recbole_rgcf.storage.wire import register_wire_type


@register_wire_type("Checkpoint", scorer="scorer", state="state")
@dataclass(frozen=True, eq=False)
class CheckpointScorer(Scorer):
    """`scorer`, with the trainer's `state` for a family whose scorer does not determine it."""

    scorer: Scorer
    state: dict[str, Tensor]

    def score_items(self, query: Query) -> Tensor:
        return self.scorer.score_items(query)

    def score_pairs(self, query: Query, items: Tensor) -> Tensor:
        return self.scorer.score_pairs(query, items)


def unwrap_scorer[S: Scorer](scorer: Scorer, scorer_type: type[S]) -> S:
    """Return the first instance of `scorer_type` in the chain of wrappers that `scorer` starts."""
    while not isinstance(scorer, scorer_type):
        scorer = vars(scorer)["scorer"]
    return scorer


def copy_leading_rows(target: Tensor, source: Tensor) -> None:
    """Copy `source` into `target`. Ids keep their indices, so only new ids have no source row."""
    (target[: len(source)] if source.ndim else target).detach().copy_(source)


def load_state(state: dict[str, Tensor], scorer: Scorer) -> None:
    """Overwrite each tensor of a new trainer's `state` that the checkpoint in `scorer` names."""
    for name, values in unwrap_scorer(scorer, CheckpointScorer).state.items():
        if name in state:
            copy_leading_rows(state[name], values)
