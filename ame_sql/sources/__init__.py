"""Opening tables, queries, frames and files."""
