from clef_cli.cli.app import main

main()
