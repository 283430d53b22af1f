"""The named part of the diabetes scenario. The codes are real; the figures are invented, and are no medical facts.

Codes are separated by spaces. A diagnosis is written `ICD-9/ICD-10`, a procedure is a CPT code, and a drug is a name.
"""

from dataclasses import dataclass

from rxcohort.simulator.catalogue import Risk
from rxcohort.simulator.kernel import EMERGENCY, INPATIENT, OUTPATIENT

TARGETS, COMPARATORS = "canagliflozin dapagliflozin empagliflozin", "sitagliptin saxagliptin linagliptin"
TYPE_2 = "25000/E119"


@dataclass(frozen=True)
class Outcome:
    """`ratio` multiplies the hazard on a target drug: in everyone, or `only_in` people with that state."""

    code: str
    setting: int
    risk: Risk
    ratio: float = 1.0
    only_in: str | None = None


# fmt: off
#: Lifelong states of people with diabetes, with the codes that show them. A state depends on earlier ones only.
STATES = {
    "kidney": ("5853/N183 5859/N189", Risk(0.3, 1.4)),
    "coronary": ("41401/I2510", Risk(0.25, 1.4, 0.6, {"kidney": 1.5})),
    "heart_failure": ("42822/I5022 42832/I5032", Risk(0.14, 1.3, 0.9, {"kidney": 2.5, "coronary": 2})),
    "leg_arteries": ("4439/I739", Risk(0.25, 1.3, 0.8, {"coronary": 2})),
    "retinopathy": ("36201/E11319", Risk(0.1, 1.2, 1.0, {"kidney": 2})),
    "metformin": ("metformin", Risk(3.0, 0.9, 1.0, {"kidney": 0.3})),
    "sulfonylurea": ("glipizide glimepiride glyburide", Risk(0.5, 1.1)),
    "insulin": ("insulin_glargine", Risk(0.2, 1.0, 1.0, {"kidney": 1.5, "retinopathy": 2})),
    "glp1": ("liraglutide exenatide dulaglutide semaglutide", Risk(0.1, 0.85)),
    "loop_diuretic": ("furosemide bumetanide torsemide", Risk(0.04, 1.2, 1.0, {"heart_failure": 15})),
    # A protocol excludes the rest.
    "type_1": ("25001/E109", Risk(0.02, 0.8)),
    "secondary": ("24900/E089", Risk(0.01)),
    "gestational": ("64883/O24419", Risk(1e-7, 0.4, 30_000)),
    "dialysis": ("5856/N186", Risk(0.002, 1.0, 1.0, {"kidney": 20})),
    "cancer": ("1539/C189", Risk(0.02, 1.4)),
}

#: The odds of being given a target and not a comparator.
TARGET_ODDS = Risk(1.3, 0.88, 0.9, {"kidney": 0.25, "heart_failure": 0.5, "coronary": 1.3, "insulin": 1.4, "glp1": 2})

OUTCOMES = {
    "ketoacidosis": Outcome("25012/E1110", INPATIENT, Risk(0.02, 0.9, 1.1, {"insulin": 2}), 2.0),
    "genital_infection": Outcome("1122/B3749", OUTPATIENT, Risk(0.02, 0.95, 1.8), 3.0),
    "amputation": Outcome("28820", INPATIENT, Risk(0.025, 1.1, 0.8, {"leg_arteries": 2}), 4.0, "leg_arteries"),
    "fracture": Outcome("8208/S72009A", EMERGENCY, Risk(0.015, 1.3, 1.4, {"kidney": 1.6})),
    "acute_kidney_injury": Outcome("5849/N179", INPATIENT, Risk(0.015, 1.1, 1.0, {"kidney": 5, "heart_failure": 1.6})),
    "heart_failure_admission": Outcome(
        "42823/I5023", INPATIENT, Risk(0.025, 1.15, 0.9, {"heart_failure": 3, "kidney": 1.8}), 0.5
    ),
    "myocardial_infarction": Outcome("41071/I214", INPATIENT, Risk(0.015, 1.2, 0.7, {"coronary": 2.5, "kidney": 1.6})),
    "stroke": Outcome("43491/I639", INPATIENT, Risk(0.015, 1.3, 1.0, {"heart_failure": 1.6, "kidney": 1.5})),
    "severe_urinary_infection": Outcome("59010/N10", INPATIENT, Risk(0.013, 1.1, 1.8, {"kidney": 2})),
    "acute_pancreatitis": Outcome("5770/K8590", INPATIENT, Risk(0.02)),
}

#: The negative controls. Each world draws how kidney and heart disease raise them; no drug does.
NULLS = """
    3804/H6120 38910/H905 38830/H9319 931/T169XXA 470/J342 4719/J339 52460/M2660 3674/H524 36721/H52229 37200/H1030
    36257/H35369 3732/H0019 37240/H11009 37430/H02409 9181/S0500XA 70219/L821 7020/L570 07810/B079 7062/L723 2149/D179
    2169/D229 6953/L719 7014/L910 7030/L600 7011/L851 0539/B029 7350/M2010 7354/M2040 72673/M7730 72871/M722
    72703/M6530 72743/M6740 7286/M720 72704/M654 72632/M7710 3540/G5600 8404/S43429A 7177/M2240 7175/M23309
    84500/S93409A 7393/M9903 7391/M9901 2411/E042 5690/K621 55090/K4090 5531/K429 56210/K5730 79551/R7611
    30520/F1210 E9060/W540XXA
"""

#: What the rest of the world's codes are called here. It must not give a study drug, or the truth would not be exact.
RENAMED = {
    "sitagliptin": "pioglitazone", "type_2_diabetes": TYPE_2, "hypertension": "4019/I10", "hyperlipidemia": "2724/E785",
    "obesity": "27800/E669", "tobacco_use_disorder": "3051/F17200", "alcohol_use_disorder": "30500/F1010",
    "major_depression": "29620/F329", "copd": "496/J449", "asthma": "49390/J45909", "liver_disease": "5718/K760",
    "hypothyroidism": "2449/E039", "neuropathy": "3572/E1142", "osteoporosis": "73300/M810",
}
# fmt: on
