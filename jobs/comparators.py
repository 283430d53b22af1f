"""spark-submit jobs/comparators.py CONF"""

import sys

from rxcohort.cli import main

main(["comparators", *sys.argv[1:]])
