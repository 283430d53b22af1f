# Upload this beside jobs/ and environment.tar.gz. Its relative paths start from its folder in the bucket.
warehouse: warehouse
report: report
source: {layout: omop, path: "s3://amzn-s3-demo-bucket/omop"}
studies:
  bleed:
    target: [celecoxib]
    comparator: [diclofenac]
    outcomes: {gi_bleed: [192671]}
    claims_lag_days: 90
    surveillance: {events: 800}
