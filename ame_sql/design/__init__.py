"""Who is compared with whom: groups, weights and balance."""
