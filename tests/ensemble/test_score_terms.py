import pytest
import torch
from numpy.testing import assert_allclose

import recbole_rgcf
from recbole_rgcf.ensemble.candidates import CandidateScorer
from recbole_rgcf.models.query import UserProfiles


@pytest.mark.parametrize("data_name", ["frame", "events"])
def test_terms_sum_to_the_scores_and_name_every_member(request, data_name):
    data = request.getfixturevalue(data_name)
    result = recbole_rgcf.retrieve(data, top=4, epochs=8, use_gpu=False)
    model = result.model
    assert isinstance(model.scorer, CandidateScorer)
    query = UserProfiles.from_parts(model.history, model.seen).create_query(torch.arange(1, 50))
    names = [member.model_group for member in result.winner.candidate.list_members()]
    terms = model.scorer.decompose_scores(query, names)
    assert len(terms.names) == terms.values.shape[2]
    assert_allclose(terms.values.sum(2), model.scorer.score_candidates(query)[1], atol=1e-4)
    for name in names:
        assert any(term.startswith((f"{name} ", f"{name}:")) for term in terms.names)
