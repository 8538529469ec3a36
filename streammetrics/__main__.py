from streammetrics.cli import main

main()
