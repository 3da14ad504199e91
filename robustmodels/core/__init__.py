"""The papers' algorithm: what a problem is, the loop that alternates, and the search."""
