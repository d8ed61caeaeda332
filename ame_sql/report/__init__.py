"""What a person reads: summaries, plots, the HTML report, and the progress of a run."""
