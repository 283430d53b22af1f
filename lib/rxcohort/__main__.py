from rxcohort.cli import main

main()
