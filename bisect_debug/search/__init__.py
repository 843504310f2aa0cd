"""Bisecting and shrinking: pure, over a probe that is handed in."""
