"""`python -m latred`."""

from latred.cli import main

raise SystemExit(main())
