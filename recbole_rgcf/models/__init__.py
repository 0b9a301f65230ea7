"""Base classes, the registry, and one module for each model family."""

MODEL_VERSION = 1
"""Incremented whenever a config would train to another score. Trials and database rows carry it."""
