"""spark-submit jobs/signals.py CONF"""

import sys

from rxcohort.cli import main

main(["signals", *sys.argv[1:]])
