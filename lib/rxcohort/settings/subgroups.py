"""Settings of one search for subgroups of a drug's users."""

from rxcohort.settings.section import Section


class SubgroupSettings(Section):
    pass
