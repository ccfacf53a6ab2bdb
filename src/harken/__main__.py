from harken.cli import run

run()
