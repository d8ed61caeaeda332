"""The ame-sql command."""
