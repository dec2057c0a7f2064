"""`python -m betahat` is the `betahat` command."""

import sys

from betahat.cli import main

sys.exit(main())
