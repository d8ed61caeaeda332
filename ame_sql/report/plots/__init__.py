"""Figures, drawn from aggregates. Only `kinds` can be imported without matplotlib."""
