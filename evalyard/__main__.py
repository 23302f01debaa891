from evalyard.cli.app import main

main()
