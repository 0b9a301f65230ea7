"""Trials, samplers, the time budget, the cost model and executors."""
