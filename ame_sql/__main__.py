"""`python -m ame_sql` is the ame-sql command."""

from ame_sql.cli.main import main

main()
