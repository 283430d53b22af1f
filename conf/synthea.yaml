# Synthea's CSV output, in the column names of the nkbds/ws2018 sample. Point `path` at its folder.
warehouse: ../out/synthea
source:
  layout: tables
  path: ../data/synthea
  derive_coverage: true  # Synthea has no enrolment
  persons:
    table: patients
    person_id: pat_id
    birth_date: birth_date
    death_date: death_date
    sex: gender
  events:
    - table: conditions
      person_id: PATIENT
      date: START
      kind: diagnosis
      system: snomed
      code: CODE
      name: DESCRIPTION
    # med_reason_code is the true indication. It is left out, so that it can serve to judge the embeddings.
    - table: medications
      person_id: med_pat_id
      date: med_start_date
      end_date: med_stop_date
      kind: drug
      system: rxnorm
      code: med_code
      name: med_description
embedding:
  min_people: 20
studies:
  naproxen:
    target: [naproxen]
    comparator: [Ibuprofen 200 MG*]
    follow_up: intention_to_treat
    outcomes: {bronchitis: [acute bronchitis*]}
