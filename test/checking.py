"""Running `ckpt check` and reading its report, for the command tests and the interop tests."""

import json


def check_all(ckpt, paths, *flags, **options):
    """The report on each path. The exit status must follow from the findings."""
    result = ckpt("check", *paths, "--json", *flags, **options)
    assert result.returncode in (0, 1), result.stderr
    reports = json.loads(result.stdout)["files"]
    failing = ("error", "warning") if "--strict" in flags else ("error",)
    assert result.returncode == any(rules(report, *failing) for report in reports), result.stdout
    return reports


def check(ckpt, path, *flags, **options):
    (report,) = check_all(ckpt, [path], *flags, **options)
    return report


def rules(report, *severities):
    """The rules behind the findings of these severities, or else behind all but the notes."""
    wanted = severities or ("error", "warning")
    return {finding["rule"] for finding in report["findings"] if finding["severity"] in wanted}


def finding(report, rule):
    """The one finding of a rule."""
    found = [finding for finding in report["findings"] if finding["rule"] == rule]
    assert len(found) == 1, report
    return found[0]
