"""What a person reads: the summary and the progress of a run."""
