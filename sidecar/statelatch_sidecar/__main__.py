import sys

from statelatch_sidecar.cli.main import main

sys.exit(main())
