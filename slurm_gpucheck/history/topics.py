"""The topics of those notes in the history that the sweeper writes and others read."""

SILENT = "silent"  # by node whose hooks do not run: when it was asked, and what is wrong
