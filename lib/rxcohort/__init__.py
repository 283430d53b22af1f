"""Drug-safety cohort studies on claims data."""
