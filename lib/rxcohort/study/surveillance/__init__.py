"""A sequential test for harm, with one look at each delivery of data."""
