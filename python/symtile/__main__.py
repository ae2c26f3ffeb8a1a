"""`python -m symtile`."""

from symtile.cli import main

if __name__ == "__main__":
    main()
