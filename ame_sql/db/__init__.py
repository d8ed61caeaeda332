"""Engines, SQL rendering, scratch tables and publishing."""
