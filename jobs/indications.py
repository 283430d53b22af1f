"""spark-submit jobs/indications.py CONF"""

import sys

from rxcohort.cli import main

main(["indications", *sys.argv[1:]])
