"""Typed, versioned tasks and their answers, carried by job steps."""
