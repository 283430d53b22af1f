"""spark-submit jobs/run.py CONF"""

import sys

from rxcohort.cli import main

main(["run", *sys.argv[1:]])
