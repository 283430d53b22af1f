"""spark-submit jobs/skipgrams.py CONF"""

import sys

from rxcohort.cli import main

main(["skipgrams", *sys.argv[1:]])
