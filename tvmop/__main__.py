import sys

from tvmop.cli import main

sys.exit(main())
