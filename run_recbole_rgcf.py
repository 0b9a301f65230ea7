"""Find, train and use a recommender. `--help` lists the modes."""

from recbole_rgcf.cli import run_script

if __name__ == "__main__":
    run_script()
