"""spark-submit jobs/evaluate.py CONF"""

import sys

from rxcohort.cli import main

main(["evaluate", *sys.argv[1:]])
