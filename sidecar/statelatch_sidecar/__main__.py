import sys

from statelatch_sidecar.cli.main import program

sys.exit(program())
