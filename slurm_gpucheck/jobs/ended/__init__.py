"""What an ended job left behind: its output, its flight-recorder dumps and its records."""
