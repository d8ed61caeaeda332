"""Effects and their intervals, from a design or from doubly robust scores."""
