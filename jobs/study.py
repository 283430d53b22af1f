"""spark-submit jobs/study.py CONF"""

import sys

from rxcohort.cli import main

main(["study", *sys.argv[1:]])
