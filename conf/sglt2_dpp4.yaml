# New users of SGLT2 inhibitors against new users of DPP-4 inhibitors, in adults with type 2 diabetes.
# The code lists are model-labelled and have not been validated against charts: review them before you rely on them.
warehouse: ../out/sglt2_dpp4
report: ../out/sglt2_dpp4_report
source:
  layout: marketscan
  path: ../data/marketscan
  redbook: ../data/redbook.sas7bdat

definitions:
  type_2_diabetes:
    any:
      - {codes: &type_2 {diagnosis: [250.x0, 250.x2, E11*]}, setting: inpatient}
      - {codes: *type_2, setting: [outpatient, emergency], min_count: 2, days_apart: [30, 730]}

studies:
  sglt2_dpp4:
    target: ["*gliflozin"]
    comparator: ["*gliptin"]
    labels: {target: SGLT2 inhibitors, comparator: DPP-4 inhibitors}

    # Who enters
    first_index_date: 2013-04-01  # Canagliflozin, the first of its class, was approved in March.
    washout_days: 365
    min_age: 18
    require:
      type_2_diabetes: {definition: type_2_diabetes}
    exclude:
      type_1_diabetes: {diagnosis: [250.x1, 250.x3, E10*]}
      # Until October 2017, ketoacidosis in type 2 diabetes was coded E13.1.
      secondary_diabetes: {diagnosis: [249*, E08*, E09*, E13*, "!E13.1*"]}
      gestational_diabetes: {codes: {diagnosis: [648.8*, O24.4*]}, within_days: 365}
      end_stage_kidney_disease:
        diagnosis: [585.5, 585.6, icd9:V42.0, icd9:V45.1*, icd9:V56*, N18.5, N18.6, Z49*, Z94.0, Z99.2]
        procedure: [hcpcs:90935-90999]
      cancer: {codes: {diagnosis: [140-172, 174-208, C00-C43, C45-C96]}, within_days: 365}

    # Adjustment. The propensity model also chooses among all the other codes.
    method: propensity
    covariates:
      kidney_disease: {diagnosis: [250.4*, 403*, 404*, 585*, E11.2*, I12*, I13*, N18*]}
      heart_failure: {diagnosis: &heart_failure [402.x1, 404.x1, 404.x3, 428*, I11.0, I13.0, I13.2, I50*]}
      coronary_disease: {diagnosis: [410-414, I20-I25]}
      peripheral_artery_disease: {diagnosis: [250.7*, 440.2*, 443.9, E11.5*, I70.2*, I73.9]}
      retinopathy: {diagnosis: [250.5*, 362.0*, E11.31-E11.35]}
      neuropathy: {diagnosis: [250.6*, 357.2, E11.4*]}
      smoking: {diagnosis: [305.1*, icd9:V15.82, F17*, Z72.0, Z87.891]}
      metformin: {codes: [metformin], within_days: 365}
      sulfonylurea: {codes: [glimepiride, glipizide, glyburide], within_days: 365}
      insulin: {codes: [drug:insulin*], within_days: 365}
      glp1_agonist: {codes: [dulaglutide, exenatide, liraglutide, semaglutide], within_days: 365}
      ace_inhibitor_or_arb: {codes: [drug:*pril, drug:*sartan], within_days: 365}
      loop_diuretic: {codes: [bumetanide, furosemide, torsemide], within_days: 365}
      statin: {codes: [drug:*vastatin], within_days: 365}

    # Follow-up and analyses
    follow_up: as_treated
    grace_days: 30
    earlier_outcome_days: 365
    risk_at_days: [180, 365, 730]
    effects_by: [sex, age, kidney_disease, peripheral_artery_disease]
    self_controlled: true
    variants:
      long_grace: {grace_days: 90}
      intention_to_treat: {follow_up: intention_to_treat}
      lagged: {lag_days: 30}
      finite_washout: {drug_free_days: 365}
      overlap_weights: {method: overlap}
      censoring_weights: {censoring_weights: true}

    outcomes:
      ketoacidosis: {codes: [250.1*, E10.1*, E11.1*, E13.1*], setting: [inpatient, emergency]}
      genital_infection: [112.1, 112.2, 605, 607.1, 616.1*, B37.3*, B37.4*, N47.1, N47.6, N48.1, N76.0-N76.3, N77.1]
      amputation:  # of a leg, foot or toe
        procedure: [icd9:84.1*, icd10:0Y6*, hcpcs:27590-27592, hcpcs:27598, hcpcs:27880-27882, hcpcs:27888-27889,
                    hcpcs:28800-28825]
      fracture:  # of the pelvis, humerus, forearm or hip
        codes:
          icd9: [808*, 812*, 813*, 820*]
          icd10: [S32.3-S32.8, S42.2-S42.4, S52*, S72.0-S72.2]
        setting: [inpatient, emergency]
      acute_kidney_injury: {codes: [584*, N17*], setting: inpatient}
      heart_failure_admission: {codes: *heart_failure, setting: inpatient, principal: true}
      myocardial_infarction: {codes: [410.x0, 410.x1, I21*, I22*], setting: inpatient, principal: true}
      stroke: {codes: [430, 431, 433.x1, 434.x1, 436, I60*, I61*, I63*], setting: inpatient, principal: true}
      severe_urinary_infection:
        codes: [590.1*, 590.2, 590.8*, 595.0, 599.0, N10, N12, N15.1, N30.0*, N39.0]
        setting: inpatient
        principal: true
      acute_pancreatitis: {codes: [577.0, K85*], setting: inpatient, principal: true}

    # Many are LEGEND-T2DM's. Fungal and genital infections, falls, rashes and joint pain are left out,
    # because one of the two classes may cause them.
    negative_controls:
      impacted_earwax: [380.4, H61.2*]
      sensorineural_hearing_loss: [389.1*, H90.3-H90.5]
      tinnitus: [388.3*, H93.1*]
      foreign_body_in_ear: [931, T16*]
      deviated_septum: [470, J34.2]
      nasal_polyp: [471*, J33*]
      temporomandibular_disorder: [524.6*, M26.6*]
      presbyopia: [367.4, H52.4]
      astigmatism: [367.2*, H52.2*]
      acute_conjunctivitis: [372.0*, H10.0-H10.3]
      macular_drusen: [362.57, H35.36*]
      chalazion: [373.2, H00.1*]
      pterygium: [372.4*, H11.0*]
      drooping_eyelid: [374.30-374.33, H02.4*]
      corneal_abrasion: [918.1, S05.0*]
      seborrhoeic_keratosis: [702.1*, L82*]
      actinic_keratosis: [702.0, L57.0]
      viral_wart: [078.10, 078.12, 078.19, B07*]
      sebaceous_cyst: [706.2, L72*]
      lipoma: [214*, D17*]
      benign_skin_tumour: [216*, D22*, D23*]
      rosacea: [695.3, L71*]
      keloid: [701.4, L91.0]
      ingrown_nail: [703.0, L60.0]
      acquired_keratoderma: [701.1, L85.0-L85.2]
      uncomplicated_shingles: [053.9, B02.9]
      hallux_valgus: [735.0, M20.1*]
      hammer_toe: [735.4, M20.4*]
      calcaneal_spur: [726.73, M77.3*]
      plantar_fasciitis: [728.71, M72.2]
      trigger_finger: [727.03, M65.3*]
      ganglion: [727.41-727.43, M67.4*]
      dupuytren_contracture: [728.6, M72.0]
      de_quervain_tenosynovitis: [727.04, M65.4]
      tennis_elbow: [726.32, M77.1*]
      carpal_tunnel_syndrome: [354.0, G56.0*]
      rotator_cuff_sprain: [840.4, S43.42*]
      chondromalacia_patellae: [717.7, M22.4*]
      meniscus_derangement: [717.0-717.5, M23.0-M23.3]
      ankle_sprain: [845.0*, S93.4*]
      lumbar_somatic_dysfunction: [739.3, M99.03]
      cervical_somatic_dysfunction: [739.1, M99.01]
      multinodular_goitre: [241.1, E04.2]
      anal_or_rectal_polyp: [569.0, K62.0, K62.1]
      inguinal_hernia: [550*, K40*]
      umbilical_hernia: [551.1, 552.1, 553.1, K42*]
      diverticulosis: [562.10, K57.30]
      positive_tuberculosis_test: [795.5*, R76.1*]
      cannabis_abuse: [305.2*, F12.1*]
      dog_bite: [icd9:E906.0, W54.0*]
