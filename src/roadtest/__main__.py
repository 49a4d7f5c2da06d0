from roadtest.ui.cli import main

main()
