"""`python -m chartless`."""

from chartless.commands.main import run

if __name__ == "__main__":
    run()
