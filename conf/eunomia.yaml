# Celecoxib against diclofenac on OHDSI's Eunomia GiBleed sample, as in the Book of OHDSI.
warehouse: ../out/eunomia
source: {layout: omop, path: ../data/eunomia}
studies:
  bleed:
    target: [celecoxib]
    comparator: [diclofenac]
    common_period: false
    follow_up: intention_to_treat
    outcomes: {gi_bleed: [192671]}
