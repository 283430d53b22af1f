"""spark-submit jobs/disproportionality.py CONF"""

import sys

from rxcohort.cli import main

main(["disproportionality", *sys.argv[1:]])
