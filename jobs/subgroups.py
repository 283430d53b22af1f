"""spark-submit jobs/subgroups.py CONF"""

import sys

from rxcohort.cli import main

main(["subgroups", *sys.argv[1:]])
