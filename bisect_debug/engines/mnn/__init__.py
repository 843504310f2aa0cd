"""MNN. All that the program knows of it is in this folder."""
