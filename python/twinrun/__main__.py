"""`python -m twinrun` is the `twinrun` command."""

from twinrun_command import main

if __name__ == "__main__":
    main()
