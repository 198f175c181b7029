from stforecast.cli import main

main()
