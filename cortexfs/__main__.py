from cortexfs.cli.main import main

main(prog_name="cortexfs")
