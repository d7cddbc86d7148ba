from brainc.cli.main import main

main()
