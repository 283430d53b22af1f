"""spark-submit jobs/screen.py CONF"""

import sys

from rxcohort.cli import main

main(["screen", *sys.argv[1:]])
