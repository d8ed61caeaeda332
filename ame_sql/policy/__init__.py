"""Rules for whom to treat."""
