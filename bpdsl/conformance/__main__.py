"""python -m bpdsl.conformance NAME [--device DEVICE]"""

import argparse
import sys

from bpdsl.conformance import run
from bpdsl.errors import BpdslError

parser = argparse.ArgumentParser("python -m bpdsl.conformance", description="Check a backend's answers.")
parser.add_argument("backend", metavar="NAME")
parser.add_argument("--device")
arguments = parser.parse_args()
try:
    sys.exit(0 if run(arguments.backend, arguments.device) else 1)
except BpdslError as error:
    parser.error(str(error))
