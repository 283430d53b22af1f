"""Indication embeddings: counting, training, baselines, evaluation and comparators."""
