from uda.cli.main import main

main()
