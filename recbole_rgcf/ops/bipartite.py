"""The adjacency matrix of a bipartite graph, whose products stay in the processor's cache."""

import math
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import pairwise
from typing import Self

import numpy as np
import torch
from torch import Tensor

from recbole_rgcf.ops.sparse import SparseMatrix

_BLOCK_SIZE = 1 << 16  # this many rows of a dense operand fit in the last-level cache
_MIN_BLOCK_COUNT = 3  # fewer blocks do not repay joining the two sides
_MIN_BLOCK_DEGREE = 10  # entries in a block's mean row, which must repay adding its partial sums
_MIN_DENSE_SHARE = 0.15  # of all pairs; from here on, a dense product is faster


@dataclass(frozen=True, eq=False)
class BipartiteMatrix(SparseMatrix):
    """A square matrix whose entries join the first `boundary` nodes with the others.

    On a large graph, a product spends its time on cache misses. So it runs over blocks of columns,
    which hold a second copy of the entries. On a dense graph, such as a small catalog's, that copy
    is two dense matrices.
    """

    boundary: int

    @classmethod
    def from_matrix(cls, matrix: SparseMatrix, boundary: int) -> Self:
        """Return `matrix`, which must have no entry within either side of `boundary`."""
        return cls(matrix.offsets, matrix.columns, matrix.values, matrix.column_count, boundary)

    @cached_property
    def T(self) -> SparseMatrix:
        return self.from_matrix(self.build_transpose(), self.boundary)

    @cached_property
    def _columns_by_side(self) -> list[list[slice]]:
        """The columns of each block, for the rows before `boundary` and for those after it."""
        columns_by_side = []
        for start, stop in (self.boundary, self.column_count), (0, self.boundary):
            mean_degree = len(self.values) / 2 / (self.column_count - (stop - start))
            affordable_count = max(1, int(mean_degree / _MIN_BLOCK_DEGREE))
            count = min(math.ceil((stop - start) / _BLOCK_SIZE), affordable_count)
            bounds = np.linspace(start, stop, count + 1).astype(int).tolist()
            columns_by_side.append([slice(*each) for each in pairwise(bounds)])
        return columns_by_side

    @cached_property
    def _blocks_by_side(self) -> list[list[tuple[slice, SparseMatrix]]]:
        matrix = self.to_scipy()
        sides = matrix[: self.boundary].tocsc(), matrix[self.boundary :].tocsc()
        return [
            [(columns, SparseMatrix.from_scipy(side[:, columns])) for columns in slices]
            for side, slices in zip(sides, self._columns_by_side, strict=True)
        ]

    @cached_property
    def _dense_sides(self) -> tuple[Tensor, Tensor]:
        matrix = self.to_scipy()
        first, second = slice(self.boundary), slice(self.boundary, None)
        return torch.tensor(matrix[first, second].toarray()), torch.tensor(
            matrix[second, first].toarray()
        )

    def matmul(self, dense: Tensor, values: Tensor | None = None) -> Tensor:
        if values is not None or dense.is_cuda:
            return super().matmul(dense, values)
        counts = [self.boundary, self.column_count - self.boundary]
        if len(self.values) / 2 >= _MIN_DENSE_SHARE * math.prod(counts):
            first, second = dense.detach().split(counts)
            return torch.cat([self._dense_sides[0] @ second, self._dense_sides[1] @ first])
        if max(map(len, self._columns_by_side)) < _MIN_BLOCK_COUNT:
            return super().matmul(dense)
        sums = []
        for blocks in self._blocks_by_side:
            products = (block.matmul(dense[columns]) for columns, block in blocks)
            sums.append(reduce(Tensor.add_, products))
        return torch.cat(sums)
