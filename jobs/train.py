"""spark-submit jobs/train.py CONF"""

import sys

from rxcohort.cli import main

main(["train", *sys.argv[1:]])
