from brainc._cli import main

main()
