"""Checks and times Twinrun on the zoo, against other runtimes."""
