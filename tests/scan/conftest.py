import json

import pytest


@pytest.fixture
def scan():
    def run(cluster, *options, **more):
        done = cluster.gpucheck("scan", "--json", *options, **more)
        results = json.loads(done.stdout)
        assert done.returncode == ("pass", "warn", "fail", "unknown").index(results["status"]), done.stderr
        results["by_status"] = {}
        for report in results["nodes"]:
            results["by_status"].setdefault(report["status"], []).append(report["node"])
        results["text"] = "\n".join(f["message"] for r in [results, *results["nodes"]] for f in r["findings"])
        return results

    return run
