"""The record of a run, and the format in which results are stored."""
