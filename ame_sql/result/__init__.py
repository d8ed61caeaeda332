"""The stored result: its tables, and the object that reads them."""
