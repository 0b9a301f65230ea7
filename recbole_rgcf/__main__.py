from recbole_rgcf.cli import run_script

run_script()
