from poisonpolicy.cli import main

raise SystemExit(main())
