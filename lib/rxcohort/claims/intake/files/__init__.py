"""Finds source tables and reads them, whatever their format."""
