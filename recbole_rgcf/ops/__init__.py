"""Sparse and dense products, top-k selection and linear solvers."""
