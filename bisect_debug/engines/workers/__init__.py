"""The processes that engines run in, and the messages that pass to and from them."""
