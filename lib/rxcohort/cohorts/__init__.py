"""From timelines to a cohort: new users, their covariates and scores, and their follow-up."""
