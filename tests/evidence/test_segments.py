import numpy as np
import pytest

from recbole_rgcf.evidence.segments import DegreeGroups, DegreeRange


@pytest.mark.parametrize(
    ("degrees", "expected"),
    [
        (range(1, 9), [(1, 2, 2), (3, 4, 2), (5, 6, 2), (7, 8, 2)]),
        ([3] + [40] * 97 + [41] * 2, [(3, 41, 100)]),
        ([0] + [1] * 9, [(0, 0, 1), (1, 1, 9)]),
        ([0], [(0, 0, 1)]),
    ],
)
def test_groups_are_quartiles_that_keep_equal_degrees_together(degrees, expected):
    ids = np.arange(len(degrees))
    groups = DegreeGroups.from_weights(np.array(degrees), ids, np.ones(len(ids)))
    assert groups.ranges == [DegreeRange(*each) for each in expected]
