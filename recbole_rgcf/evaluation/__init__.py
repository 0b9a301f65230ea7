"""Top-k and rating evaluation through RecBole's metric classes."""
