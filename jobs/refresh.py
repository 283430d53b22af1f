"""spark-submit jobs/refresh.py CONF"""

import sys

from rxcohort.cli import main

main(["refresh", *sys.argv[1:]])
