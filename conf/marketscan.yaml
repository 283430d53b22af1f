# MarketScan as delivered: ccaed151.sas7bdat, mdcro161.sas7bdat and so on, in one folder or a folder a year.
warehouse: ../out/marketscan
source:
  layout: marketscan
  path: ../data/marketscan
  redbook: ../data/redbook.sas7bdat
studies:
  seizures:
    target: [bupropion]
    comparator: [escitalopram]
    outcomes:
      seizure:
        codes:
          icd9: [345*, 780.39]
          icd10: [G40*, R56.9]
        setting: [inpatient, emergency]
