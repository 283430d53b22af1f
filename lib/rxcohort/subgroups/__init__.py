"""Finds the kinds of people who use a drug: features, their selection, clusters and checks."""
