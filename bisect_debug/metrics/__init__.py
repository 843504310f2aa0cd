"""Judging outputs by the task that they serve, over all samples."""
