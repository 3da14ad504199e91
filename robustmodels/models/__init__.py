"""Learning problems: each is a loss per row and a weighted solve."""
