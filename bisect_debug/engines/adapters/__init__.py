"""One file an engine. These run inside a worker, which may have only the engine and numpy."""
