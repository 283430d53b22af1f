"""Settings of one cohort study."""

from rxcohort.settings.section import CodeList, Section


class StudySettings(Section):
    target: CodeList
    comparator: CodeList
