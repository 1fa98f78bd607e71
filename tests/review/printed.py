"""Running a command in both of its forms."""

import json

from tests.review.hostile import assert_plain


def printed(cluster, *arguments):
    """What a person reads and what a program reads."""
    text, data = cluster.gpucheck(*arguments), cluster.gpucheck(*arguments, "--json")
    assert text.returncode == data.returncode < 3, text.stderr
    assert_plain(text.stdout + text.stderr)
    return text.stdout, json.loads(data.stdout)
