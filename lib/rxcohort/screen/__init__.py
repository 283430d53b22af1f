"""A screen of every drug against every outcome: a study for each comparison, and a self-controlled check."""
