# The choices of Melamed (2020) where rxcohort's defaults depart from them, on the claims that `make demo` simulates.
# docs/methods.md says how each can bias a result.
warehouse: ../out/paper
source: {layout: tables, path: ../out/demo}
embedding:
  min_people: 100
  skipgrams: sampled
  companion_weight: 0
  size: 50
studies:
  bupropion:
    target: [bupropion]
    comparator: [escitalopram]
    later_use_of_other_drug: exclude
    common_period: false
    method: embedding
    min_pair_share: 0
    match_check: {smoking: [tobacco_use_disorder]}
    outcomes: {seizure: [seizure]}
