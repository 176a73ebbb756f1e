from fairhours.cli import main

main()
