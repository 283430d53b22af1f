# The settings that the bundle's jobs run. Create the schema of the warehouse and the volume of the report first.
warehouse: main.rxcohort
report: /Volumes/main/rxcohort/reports
source: {layout: omop, path: main.omop}
studies:
  bleed:
    target: [celecoxib]
    comparator: [diclofenac]
    outcomes: {gi_bleed: [192671]}
    claims_lag_days: 90
    surveillance: {events: 800}
