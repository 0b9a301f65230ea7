"""Sparse-by-dense products and their adjoints, on any device.

None of them allocates a tensor of shape (entries, width).
"""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
lazy import scipy.sparse as sp

from recbole_rgcf.storage.wire import register_wire_type

type Device = str | torch.device

_SCATTER_COST = 100  # of a scattered product, relative to one with a dense operand
_MIN_SAMPLED_WIDTH = 8  # below a vector register's width, torch's sampled product is 10x slower


@register_wire_type(
    "Sparse", offsets="offsets", columns="columns", values="values", n_columns="column_count"
)
@dataclass(frozen=True, eq=False)
class SparseMatrix:
    """A CSR matrix as three plain tensors, which copy, pickle and move as sparse tensors do not.

    Attributes:
        offsets: int32 (rows + 1,), the index of each row's first entry.
        columns: int32 (entries,).
        values: float32 (entries,).
        column_count: The number of columns.
    """

    offsets: Tensor
    columns: Tensor
    values: Tensor
    column_count: int

    @classmethod
    def from_scipy(cls, matrix: sp.spmatrix | np.ndarray, device: Device = "cpu") -> Self:
        """Convert `matrix`; within each row, the entries are sorted by column."""
        csr = sp.csr_matrix(matrix, dtype=np.float32)
        csr.sort_indices()
        return cls(
            torch.as_tensor(csr.indptr.astype(np.int32), device=device),
            torch.as_tensor(csr.indices.astype(np.int32, copy=False), device=device),
            torch.as_tensor(csr.data, device=device),
            int(csr.shape[1]),
        )

    @classmethod
    def create_selector(cls, indices: Tensor, row_count: int) -> Self:
        """Return S with S @ x = x[indices]. Its gradient is faster than `index_select`'s."""
        offsets = torch.arange(len(indices) + 1, dtype=torch.int32, device=indices.device)
        values = torch.ones(len(indices), device=indices.device)
        return cls(offsets, indices.int(), values, row_count)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.offsets) - 1, self.column_count

    @cached_property
    def degrees(self) -> Tensor:
        """The number of entries in each row."""
        return self.offsets.diff()

    @cached_property
    def rows(self) -> Tensor:
        """The row of each entry."""
        return torch.repeat_interleave(self.degrees)

    @cached_property
    def transpose_order(self) -> Tensor:
        """The entries' indices, in the order in which the transpose stores them."""
        if self.columns.is_cuda:
            return self.columns.argsort(stable=True)
        numbered = replace(self, values=torch.arange(len(self.columns)))
        return torch.from_numpy(numbered.to_scipy().tocsc().data)  # a counting sort

    @cached_property
    def T(self) -> SparseMatrix:
        """The transpose."""
        return self.build_transpose()

    def build_transpose(self) -> SparseMatrix:
        """Return the transpose, without caching it."""
        if self.values.is_cpu:  # a third of the memory of going through `transpose_order`
            csc = self.to_scipy().tocsc()
            offsets, rows, values = map(torch.from_numpy, (csc.indptr, csc.indices, csc.data))
            return SparseMatrix(offsets.int(), rows.int(), values, self.shape[0])
        counts = torch.bincount(self.columns, minlength=self.column_count)
        offsets = functional.pad(counts.cumsum(0), (1, 0)).int()
        rows = self.rows.index_select(0, self.transpose_order)
        values = self.values.index_select(0, self.transpose_order)
        return SparseMatrix(offsets, rows, values, self.shape[0])

    @cached_property
    def compact_factors(self) -> tuple[SparseMatrix, SparseMatrix]:
        """(A, S) with A @ S = self: A lacks the empty columns, and S selects the other ones."""
        used_columns, indices = self.columns.unique(return_inverse=True)
        compact = replace(self, columns=indices.int(), column_count=len(used_columns))
        return compact, SparseMatrix.create_selector(used_columns, self.column_count)

    def to_scipy(self) -> sp.csr_matrix:
        """Return the same matrix on the CPU."""
        arrays = (part.cpu().numpy() for part in (self.values, self.columns, self.offsets))
        return sp.csr_matrix(tuple(arrays), shape=self.shape)

    def select_rows(self, rows: Tensor) -> tuple[Self, Tensor]:
        """Return `self[rows]`, and the index in this matrix of each of its entries."""
        counts = self.degrees[rows]
        offsets = functional.pad(counts.cumsum(0), (1, 0))
        entries = (self.offsets[rows] - offsets[:-1]).index_select(
            0, torch.repeat_interleave(counts)
        )
        entries += torch.arange(len(entries), device=entries.device)
        selected = replace(
            self,
            offsets=offsets.int(),
            columns=self.columns.index_select(0, entries),
            values=self.values.index_select(0, entries),
        )
        return selected, entries

    def __getitem__(self, rows: Tensor) -> Self:
        return self.select_rows(rows)[0]

    def pad_rows(self, row_count: int) -> Self:
        """Append empty rows until there are at least `row_count`."""
        padding = self.offsets[-1:].expand(max(0, row_count - self.shape[0]))
        return replace(self, offsets=torch.cat([self.offsets, padding])) if len(padding) else self

    def sum_rows(self) -> Tensor:
        """Return the sum of each row's values."""
        return self.values.new_zeros(self.shape[0]).index_add_(0, self.rows, self.values)

    def to_dense_transpose(self) -> Tensor:
        """Return the transpose as a dense (columns, rows) tensor."""
        dense = self.values.new_zeros(self.column_count, self.shape[0])
        dense[self.columns, self.rows] = self.values
        return dense

    def matmul(self, dense: Tensor, values: Tensor | None = None) -> Tensor:
        """Return self @ dense, without a gradient. `values` replace the stored ones."""
        return functional.embedding_bag(
            self.columns,
            dense.detach().contiguous(),
            self.offsets,
            mode="sum",
            per_sample_weights=self.values if values is None else values.detach(),
            include_last_offset=True,
        )

    def sparse_matmul(self, other: SparseMatrix) -> Tensor:
        """Return self @ other as a dense tensor, without a gradient."""
        product_count = int(other.degrees[self.columns].sum())
        if _SCATTER_COST * product_count > len(other.values) * self.shape[0]:
            return other.T.matmul(self.to_dense_transpose()).T
        selected = other[self.columns]
        cells = (self.rows.long() * other.column_count).index_select(0, selected.rows)
        cells += selected.columns
        products = selected.values.mul_(self.values.index_select(0, selected.rows))
        result = products.new_zeros(self.shape[0] * other.column_count)
        return result.index_add_(0, cells, products).view(-1, other.column_count)

    def find_entries(self, columns: Tensor) -> Tensor:
        """Return the entry at each of `columns` (rows, n), or `len(values)` where there is none."""
        keys = functional.pad(self.rows.long() * self.column_count + self.columns, (0, 1), value=-1)
        rows = torch.arange(len(columns), device=columns.device)
        queried_keys = rows[:, None] * self.column_count + columns
        entries = torch.searchsorted(keys[:-1], queried_keys)
        return entries.where(keys[entries] == queried_keys, len(self.values))

    def transposed_matmul(self, dense: Tensor, values: Tensor | None = None) -> Tensor:
        """Return self.T @ dense, without a gradient. `values` are in this matrix's order."""
        reordered = None if values is None else values.index_select(0, self.transpose_order)
        return self.T.matmul(dense, reordered)

    def sampled_matmul(self, left: Tensor, right: Tensor) -> Tensor:
        """Return (left @ right.T) at this matrix's entries, without a gradient."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # torch warns that its CSR support is in beta
            pattern = torch.sparse_csr_tensor(
                self.offsets, self.columns, self.values, self.shape, check_invariants=False
            )
        if (padding := _MIN_SAMPLED_WIDTH - left.shape[1]) > 0:
            left = functional.pad(left, (0, padding))
            right = functional.pad(right, (0, padding))
        product: Tensor = torch.sparse.sampled_addmm(
            pattern, left.detach().contiguous(), right.detach().contiguous().T, beta=0
        )
        return product.values()


class AutogradContext(Protocol):
    """The part of torch's function context that our autograd functions use."""

    matrix: SparseMatrix
    saved_tensors: tuple[Tensor, ...]

    def save_for_backward(self, *tensors: Tensor | None) -> None: ...


class _Propagate(torch.autograd.Function):
    @staticmethod
    def forward(
        context: AutogradContext, graph: SparseMatrix, inputs: Tensor, weights: Tensor | None
    ) -> Tensor:
        context.matrix = graph
        context.save_for_backward(None if weights is None else inputs, weights)
        return graph.matmul(inputs, weights)

    @staticmethod
    def backward(context: AutogradContext, gradient: Tensor) -> tuple[None, Tensor, Tensor | None]:
        inputs, weights = context.saved_tensors
        graph = context.matrix
        weight_gradient = None if weights is None else graph.sampled_matmul(gradient, inputs)
        return None, graph.transposed_matmul(gradient, weights), weight_gradient


class _EdgeDots(torch.autograd.Function):
    @staticmethod
    def forward(
        context: AutogradContext, graph: SparseMatrix, left: Tensor, right: Tensor
    ) -> Tensor:
        context.matrix = graph
        context.save_for_backward(left, right)
        return graph.sampled_matmul(left, right).clone()

    @staticmethod
    def backward(context: AutogradContext, gradient: Tensor) -> tuple[None, Tensor, Tensor]:
        left, right = context.saved_tensors
        graph = context.matrix
        gradient = gradient.contiguous()
        return None, graph.matmul(right, gradient), graph.transposed_matmul(left, gradient)


def propagate_messages(
    graph: SparseMatrix, inputs: Tensor, weights: Tensor | None = None
) -> Tensor:
    """Return graph @ inputs with gradients; `weights` (entries,) replace the graph's values."""
    result: Tensor = _Propagate.apply(graph, inputs, weights)
    return result


def compute_edge_dots(graph: SparseMatrix, left: Tensor, right: Tensor) -> Tensor:
    """Return left[v] . right[u] for each entry (v, u) of `graph`, with gradients."""
    result: Tensor = _EdgeDots.apply(graph, left, right)
    return result
