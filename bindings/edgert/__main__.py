"""`python -m edgert`, which installed units call."""

import sys

from edgert_cli import main

sys.exit(main())
