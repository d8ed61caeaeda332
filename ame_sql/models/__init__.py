"""The matrices that models read, and their fits."""
