"""Doubly robust effects, and rules for whom to treat."""
