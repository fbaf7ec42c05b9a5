from wattflower.cli import run_process

run_process()
