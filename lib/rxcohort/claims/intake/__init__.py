"""Turns the source into timelines, in two passes.

A layout maps each source table to rows of one common form (`staging`). The first pass counts those rows and the
spellings of their codes (`census`). The second shuffles them by person and packs them into arrays (`shuffle`).
"""
