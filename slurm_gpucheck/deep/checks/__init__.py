"""One module or folder for each deep check. The registry imports them all."""
