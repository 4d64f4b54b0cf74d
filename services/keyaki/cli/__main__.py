from keyaki.cli import main

main(prog_name="keyaki")
