"""Text that a user or an admin could give a process or a drain, made to break each kind of output."""

HOSTILE = (
    "<img src=x onerror=window.hit=1>\x1b[31m\x1b]0;t\x07\"'\nFORGED [bold]$(id)`id`{{7*7}}\\$^$\u202e\x9b;--"
)


def assert_plain(output):
    """No control character but our own line ends, and no line begun by the hostile text."""
    assert all(character.isprintable() or character == "\n" for character in output), repr(output)
    assert "\nFORGED" not in output
