"""spark-submit jobs/report.py CONF"""

import sys

from rxcohort.cli import main

main(["report", *sys.argv[1:]])
