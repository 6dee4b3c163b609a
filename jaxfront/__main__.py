from jaxfront.cli.app import main

main()
