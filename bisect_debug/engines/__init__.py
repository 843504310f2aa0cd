"""Engines behind one protocol. An adapter runs in a worker, which may have only the engine and numpy."""
