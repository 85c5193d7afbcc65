from gpufit.cli import main

main()
