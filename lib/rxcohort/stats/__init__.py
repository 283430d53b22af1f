"""Array kernels that know nothing of claims or Spark."""
