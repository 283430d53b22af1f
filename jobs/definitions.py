"""spark-submit jobs/definitions.py CONF"""

import sys

from rxcohort.cli import main

main(["definitions", *sys.argv[1:]])
