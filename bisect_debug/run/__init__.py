"""One run: validate, start, verdict, diagnose, write."""
