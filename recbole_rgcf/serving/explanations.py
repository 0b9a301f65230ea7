"""Why a model gives an item its score, from the model's own terms.

A history item's contribution is the score minus the score without that item. The contribution of
the trend, or of popularity, is the sum of a reranker's terms that depend on the item alone, minus
its mean over the user's candidates.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from recbole_rgcf.ensemble.candidates import CANDIDATE_COUNT
from recbole_rgcf.ensemble.new_item_scorer import NewItemOnlyScorer, NewItemScorer
from recbole_rgcf.ensemble.reranker import RerankerScorer
from recbole_rgcf.ensemble.temporal_reranker import TemporalRerankerScorer
from recbole_rgcf.models.query import History, Query, UserProfiles
from recbole_rgcf.models.scorers import ConstantScorer, Scorer
from recbole_rgcf.ops.sparse import SparseMatrix
from recbole_rgcf.ops.topk import split_batches

TREND_LABEL = "[trend]"
POPULARITY_LABEL = "[popularity]"

_MAX_REASON_COUNT = 3
_MIN_RELATIVE_CONTRIBUTION = 0.1  # of the largest one
_MAX_BATCH_ENTRY_COUNT = 1 << 20


@dataclass(frozen=True, eq=False)
class Explanation:
    """
    Attributes:
        labels: The id of each history item, and the label of the item's own terms.
        contributions: (explained items, labels).
    """

    labels: list[str]
    contributions: np.ndarray

    def format_reasons(self) -> list[str]:
        """Return, for each explained item, the labels that raised its score most."""
        texts = []
        for values in self.contributions:
            threshold = _MIN_RELATIVE_CONTRIBUTION * values.max(initial=0)
            largest = np.argsort(-values, kind="stable")[:_MAX_REASON_COUNT]
            texts.append("; ".join(self.labels[n] for n in largest if values[n] > threshold))
        return texts


def explain_items(scorer: Scorer, query: Query, items: Tensor, item_ids: list[str]) -> Explanation:
    """Explain the scores of `items` for the one user of `query`.

    Args:
        scorer: A model that scores any history.
        query: The user; a row of a trained table is replaced by the folded-in history.
        items: (n,) item indices.
        item_ids: The id of each item index.
    """
    history = query.history
    label = TREND_LABEL if history.attributes else POPULARITY_LABEL
    if isinstance(scorer.scorer if isinstance(scorer, NewItemScorer) else scorer, ConstantScorer):
        return Explanation([label], scorer.score_items(query)[0, items, None].numpy())
    labels = [item_ids[item] for item in history.matrix.columns.tolist()]
    entries = torch.arange(-1, len(labels))
    scores = _score_without_entries(scorer, history, entries, items)
    contributions = scores[0] - scores[1:]
    if personal_scorer := _remove_item_terms(scorer):
        top = scorer.find_top_items(query, min(CANDIDATE_COUNT, query.item_count))
        compared = torch.cat([items, top.items[top.scores > -torch.inf]])
        full_scores, personal_scores = (
            _score_without_entries(each, history, torch.tensor([-1]), compared)
            for each in (scorer, personal_scorer)
        )
        item_terms = full_scores - personal_scores
        candidate_mean = item_terms[:, len(items) :].mean().nan_to_num()
        contributions = torch.cat([contributions, item_terms[:, : len(items)] - candidate_mean])
        labels.append(label)
    if isinstance(scorer, NewItemScorer) and (is_new := scorer.is_new[items]).any():
        # A new item's score is on the known items' scale, which also moves with the history.
        logit_scorer = NewItemOnlyScorer(scorer.signals, scorer.model.weights)
        logits = _score_without_entries(logit_scorer, history, entries, items[is_new])
        contributions[:, is_new] = 0
        contributions[: len(entries) - 1, is_new] = logits[0] - logits[1:]
    return Explanation(labels, contributions.T.numpy())


def _remove_item_terms(scorer: Scorer) -> Scorer | None:
    """Return a reranker without the terms that depend on the item alone; None for other models."""
    match scorer:
        case NewItemScorer() if personal_scorer := _remove_item_terms(scorer.scorer):
            return replace(scorer, scorer=personal_scorer)
        case TemporalRerankerScorer():
            return replace(scorer, item_features={})
        case RerankerScorer():
            return scorer.remove_item_features()
    return None


def _score_without_entries(
    scorer: Scorer, history: History, entries: Tensor, items: Tensor
) -> Tensor:
    """Return the (entries, items) scores of one `history` without each entry; -1 removes none."""
    length = len(history.matrix.columns)
    item_count = history.matrix.column_count
    scores = torch.empty(len(entries), len(items))
    for batch in split_batches(torch.arange(len(entries)), item_count):
        for rows in batch.split(_MAX_BATCH_ENTRY_COUNT // (length + 1) + 1):
            variants = _remove_entries(history, entries[rows])
            offsets = torch.zeros(len(rows) + 1, dtype=torch.int32)
            no_exclusions = SparseMatrix(offsets, offsets[:0], torch.empty(0), item_count)
            profiles = UserProfiles(variants, no_exclusions, trained_user_count=0)
            # Allowing only these items keeps them among a reranker's candidates in every variant.
            for start in range(0, len(items), CANDIDATE_COUNT):
                columns = slice(start, start + CANDIDATE_COUNT)
                mask = torch.ones(item_count, dtype=torch.bool).index_fill_(0, items[columns], 0)
                query = profiles.create_query(torch.arange(len(rows)), mask)
                scores[rows, columns] = scorer.score_items(query)[:, items[columns]]
    return scores


def _remove_entries(history: History, entries: Tensor) -> History:
    """Return a copy of one `history` for each of `entries`, without that entry.

    The entry becomes the padding item with weight 0, so the user's activity and the other items'
    recency stay the same, and a history of one item does not turn into an unknown user's.
    """
    matrix = history.matrix
    length = len(matrix.columns)
    is_removed = torch.arange(length) == entries[:, None]
    columns, order = matrix.columns.where(~is_removed, 0).sort(1)
    offsets = torch.arange(len(entries) + 1, dtype=torch.int32) * length
    values = matrix.values[order].where(columns > 0, 0)
    return History(
        SparseMatrix(offsets, columns.flatten(), values.flatten(), matrix.column_count),
        {name: attribute[order].flatten() for name, attribute in history.attributes.items()},
    )
