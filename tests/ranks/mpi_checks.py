"""What test_mpi.py launches: `mpi_checks.py DEVICE FOLDER [NAMES]` runs the checks on each rank."""

import sys

from checks.job import CHECKS, main

if __name__ == "__main__":
    main(CHECKS, *sys.argv[1:])
