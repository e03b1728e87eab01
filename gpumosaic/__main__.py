from gpumosaic.cli import main

main()
