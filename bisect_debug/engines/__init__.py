"""Engines behind one protocol, each in worker processes of its own."""
