"""The published code lists and weights of the comorbidity and frailty scores. docs/comorbidities.md cites the papers.

An entry is a code without its dot, or a range of such codes that differ only in their digits. It stands for every code
that begins so.
"""

from typing import NamedTuple


class Codes(NamedTuple):
    icd9: str
    icd10: str


#: Quan and others (2005). Elixhauser's lists for diabetes, ulcers and rheumatic disease are left out: they weigh
#: nothing, and Table 1 shows Charlson's.
QUAN = {
    # In both indices
    "heart_failure": Codes(
        "39891 40201 40211 40291 40401 40403 40411 40413 40491 40493 4254-4259 428",
        "I099 I110 I130 I132 I255 I420 I425-I429 I43 I50 P290",
    ),
    "peripheral_vascular": Codes(
        "0930 4373 440 441 4431-4439 4471 5571 5579 V434",
        "I70 I71 I731 I738 I739 I771 I790 I792 K551 K558 K559 Z958 Z959",
    ),
    "chronic_pulmonary": Codes("4168 4169 490-505 5064 5081 5088", "I278 I279 J40-J47 J60-J67 J684 J701 J703"),
    "paralysis": Codes("3341 342 343 3440-3446 3449", "G041 G114 G801 G802 G81 G82 G830-G834 G839"),
    "metastasis": Codes("196-199", "C77-C80"),
    "hiv": Codes("042-044", "B20-B22 B24"),
    # In Charlson's
    "infarction": Codes("410 412", "I21 I22 I252"),
    "cerebrovascular": Codes("36234 430-438", "G45 G46 H340 I60-I69"),
    "dementia": Codes("290 2941 3312", "F00-F03 F051 G30 G311"),
    "rheumatic": Codes("4465 7100-7104 7140-7142 7148 725", "M05 M06 M315 M32-M34 M351 M353 M360"),
    "peptic_ulcer": Codes("531-534", "K25-K28"),
    "mild_liver": Codes(
        "07022 07023 07032 07033 07044 07054 0706 0709 570 571 5733 5734 5738 5739 V427",
        "B18 K700-K703 K709 K713-K715 K717 K73 K74 K760 K762-K764 K768 K769 Z944",
    ),
    "severe_liver": Codes("4560-4562 5722-5728", "I850 I859 I864 I982 K704 K711 K721 K729 K765-K767"),
    "uncomplicated_diabetes": Codes(
        "2500-2503 2508 2509", " ".join(f"E1{kind}{fourth}" for kind in "01234" for fourth in "01689")
    ),
    "complicated_diabetes": Codes("2504-2507", " ".join(f"E1{kind}{fourth}" for kind in "01234" for fourth in "23457")),
    "renal_disease": Codes(
        "40301 40311 40391 40402 40403 40412 40413 40492 40493 582 5830-5837 585 586 5880 V420 V451 V56",
        "I120 I131 N032-N037 N052-N057 N18 N19 N250 Z490-Z492 Z940 Z992",
    ),
    "malignancy": Codes(
        "140-172 174-194 1950-1958 200-208 2386", "C00-C26 C30-C34 C37-C41 C43 C45-C58 C60-C76 C81-C85 C88 C90-C97"
    ),
    # In Elixhauser's
    "arrhythmia": Codes(
        "4260 42610 42612 42613 4267 4269 4270-4274 4276-4279 7850 99601 99604 V450 V533",
        "I441-I443 I456 I459 I47-I49 R000 R001 R008 T821 Z450 Z950",
    ),
    "valvular": Codes("0932 394-397 424 7463-7466 V422 V433", "A520 I05-I08 I091 I098 I34-I39 Q230-Q233 Z952-Z954"),
    "pulmonary_circulation": Codes("4150 4151 416 4170 4178 4179", "I26 I27 I280 I288 I289"),
    "hypertension": Codes("401-405", "I10-I13 I15"),
    "neurological": Codes(
        "3319 3320 3321 3334 3335 33392 334 335 3362 340 341 345 3481 3483 7803 7843",
        "G10-G13 G20-G22 G254 G255 G312 G318 G319 G32 G35-G37 G40 G41 G931 G934 R470 R56",
    ),
    "hypothyroidism": Codes("2409 243 244 2461 2468", "E00-E03 E890"),
    "renal_failure": Codes(
        "40301 40311 40391 40402 40403 40412 40413 40492 40493 585 586 5880 V420 V451 V56",
        "I120 I131 N18 N19 N250 Z490-Z492 Z940 Z992",
    ),
    "liver": Codes(
        "07022 07023 07032 07033 07044 07054 0706 0709 4560-4562 570 571 5722-5728 5733 5734 5738 5739 V427",
        "B18 I85 I864 I982 K70 K711 K713-K715 K717 K72-K74 K760 K762-K769 Z944",
    ),
    "lymphoma": Codes("200-202 2030 2386", "C81-C85 C88 C900 C902 C96"),
    "solid_tumour": Codes("140-172 174-195", "C00-C26 C30-C34 C37-C41 C43 C45-C58 C60-C76 C97"),
    "coagulopathy": Codes("286 2871 2873-2875", "D65-D68 D691 D693-D696"),
    "obesity": Codes("2780", "E66"),
    "weight_loss": Codes("260-263 7832 7994", "E40-E46 R634 R64"),
    "electrolytes": Codes("2536 276", "E222 E86 E87"),
    "blood_loss_anaemia": Codes("2800", "D500"),
    "deficiency_anaemia": Codes("2801-2809 281", "D508 D509 D51-D53"),
    "alcohol": Codes(
        "2652 2911-2913 2915-2919 3030 3039 3050 3575 4255 5353 5710-5713 980 V113",
        "E52 F10 G621 I426 K292 K700 K703 K709 T51 Z502 Z714 Z721",
    ),
    "drugs": Codes("292 304 3052-3059 V6542", "F11-F16 F18 F19 Z715 Z722"),
    "psychosis": Codes("2938 295 29604 29614 29644 29654 297 298", "F20 F22-F25 F28 F29 F302 F312 F315"),
    "depression": Codes("2962 2963 2965 3004 309 311", "F204 F313-F315 F32 F33 F341 F412 F432"),
}

#: Each score's conditions, by their weight. Those of `frailty` are ICD-10 categories, and the others are in `QUAN`.
WEIGHTS: dict[str, dict[float, str]] = {
    # Charlson and others (1987)
    "charlson": {
        1: "infarction heart_failure peripheral_vascular cerebrovascular dementia chronic_pulmonary rheumatic "
        "peptic_ulcer mild_liver uncomplicated_diabetes",
        2: "complicated_diabetes paralysis renal_disease malignancy",
        3: "severe_liver",
        6: "metastasis hiv",
    },
    # van Walraven and others (2009)
    "elixhauser": {
        -7: "drugs",
        -4: "obesity",
        -3: "depression",
        -2: "blood_loss_anaemia deficiency_anaemia",
        -1: "valvular",
        2: "peripheral_vascular",
        3: "chronic_pulmonary coagulopathy",
        4: "pulmonary_circulation solid_tumour",
        5: "arrhythmia renal_failure electrolytes",
        6: "neurological weight_loss",
        7: "heart_failure paralysis",
        9: "lymphoma",
        11: "liver",
        12: "metastasis",
    },
    # Gilbert and others (2018)
    "frailty": {
        7.1: "F00", 4.4: "G81", 4.0: "G30", 3.7: "I69", 3.6: "R29", 3.2: "F05 N39 S00 W19", 3.0: "R31", 2.9: "B96",
        2.7: "R41", 2.6: "I67 R26 R56", 2.5: "R40", 2.4: "S06 T83", 2.3: "E86 E87 M25 S42", 2.2: "R54",
        2.1: "F03 W18 Z50", 2.0: "F01 L03 S80 Z75", 1.9: "E53 H54", 1.8: "G20 K59 N17 R55 S22 Z60",
        1.7: "B95 L89 Z22", 1.6: "A41 I95 K26 L97 N19 R44", 1.5: "G40 J96 M19 X59 Z87",
        1.4: "E16 M81 N18 R94 S32 S72", 1.3: "N28 R33 R69", 1.2: "G31 G45 R32 R45 S09 Y95",
        1.1: "A04 A09 J18 M79 S01 W06 Z74", 1.0: "E55 J69 R02 R47 Z93", 0.9: "E05 H91 M41 R63 W01 W10",
        0.8: "I63 K92 M80 R13 U80 Z99", 0.7: "F10 J22 N20 R00 Y84", 0.6: "R79 Z73", 0.5: "F32 M48 S51 Z91",
        0.4: "D64 E83 L08 M15", 0.3: "K52 R11", 0.1: "R50",
    },
}  # fmt: skip

#: A mild form does not count in a person who has its severe form.
SEVERE_FORMS = {
    "mild_liver": "severe_liver",
    "uncomplicated_diabetes": "complicated_diabetes",
    "malignancy": "metastasis",
    "solid_tumour": "metastasis",
}

#: The rows of Table 1, each with the lists of `QUAN` that it joins.
TABLE_ONE = {
    "Hypertension": "hypertension",
    "Myocardial infarction": "infarction",
    "Heart failure": "heart_failure",
    "Arrhythmia": "arrhythmia",
    "Valvular disease": "valvular",
    "Peripheral vascular disease": "peripheral_vascular",
    "Cerebrovascular disease": "cerebrovascular",
    "Pulmonary circulation disorder": "pulmonary_circulation",
    "Chronic pulmonary disease": "chronic_pulmonary",
    "Diabetes": "uncomplicated_diabetes complicated_diabetes",
    "Diabetes with chronic complications": "complicated_diabetes",
    "Obesity": "obesity",
    "Weight loss": "weight_loss",
    "Hypothyroidism": "hypothyroidism",
    "Fluid or electrolyte disorder": "electrolytes",
    "Kidney disease": "renal_disease",
    "Liver disease": "liver",
    "Peptic ulcer": "peptic_ulcer",
    "Rheumatic disease": "rheumatic",
    "Anaemia from deficiency or blood loss": "blood_loss_anaemia deficiency_anaemia",
    "Coagulopathy": "coagulopathy",
    "Cancer": "malignancy metastasis",
    "Metastatic cancer": "metastasis",
    "HIV or AIDS": "hiv",
    "Dementia": "dementia",
    "Paralysis": "paralysis",
    "Other neurological disorder": "neurological",
    "Depression": "depression",
    "Psychosis": "psychosis",
    "Alcohol misuse": "alcohol",
    "Drug misuse": "drugs",
}
