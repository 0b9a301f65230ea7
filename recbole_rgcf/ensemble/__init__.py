"""Candidate generation, reranker features, rerankers and averaging."""
