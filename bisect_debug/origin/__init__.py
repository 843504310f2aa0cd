"""Why a fault is there: the stage of the engine, the nodes that matter, and the versions that have it."""
