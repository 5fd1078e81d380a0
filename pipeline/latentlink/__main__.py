from latentlink.cli.main import main

main()
