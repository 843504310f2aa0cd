"""Asking the engines questions. No other package calls one."""
