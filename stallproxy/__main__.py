from stallproxy.cli import main

raise SystemExit(main())
