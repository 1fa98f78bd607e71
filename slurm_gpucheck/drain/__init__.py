"""The one door through which nodes are drained and resumed."""
