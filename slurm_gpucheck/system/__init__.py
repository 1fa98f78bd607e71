"""The operating system's side: files, child processes, deadlines and host lists."""
