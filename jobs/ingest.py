"""spark-submit jobs/ingest.py CONF"""

import sys

from rxcohort.cli import main

main(["ingest", *sys.argv[1:]])
