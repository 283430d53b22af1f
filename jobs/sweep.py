"""spark-submit jobs/sweep.py CONF"""

import sys

from rxcohort.cli import main

main(["sweep", *sys.argv[1:]])
