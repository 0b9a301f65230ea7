"""Comparison with baselines, the NAS baselines, the proxy study and meta-evaluation."""
