"""From a scored cohort to an answer: bins, matching, balance, effects, diagnostics and the scan."""
