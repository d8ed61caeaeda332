"""How much a finding depends on choices: the order of matching, and the design."""
