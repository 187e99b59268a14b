"""`python -m wqstream`, the same as the `wqstream` command."""

from wqstream.cli import main

if __name__ == "__main__":
    main(prog_name="wqstream")
