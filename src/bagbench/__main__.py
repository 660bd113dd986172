from bagbench.cli import main

main(prog_name="bagbench")
