"""Meta-features, the meta-database, collection and the meta-ranker."""
