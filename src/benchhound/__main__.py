from benchhound.cli import main

main()
