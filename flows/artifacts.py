"""What a check shows in the Prefect UI."""

from prefect import get_run_logger
from prefect.artifacts import create_table_artifact

from opdiff.report import facts, text
from opdiff.report.schema import Report
from opdiff.store.keys import digest


def publish_culprits(name: str, report: Report) -> None:
    rows = [
        {
            "id": c.id, "op": c.op, "kind": c.kind, "layer": c.layer, "error": text.error(c.error),
            "problem": c.message, "remedy": c.remedy.change if c.remedy else "",
        }
        for c in report.culprits
    ]  # fmt: skip
    table = [
        {k: text.markdown(v) for k, v in row.items()} for row in rows or [{"culprits": "none"}]
    ]
    description = text.markdown(f"{name}: {report.summary} {facts.coverage(report)}")
    create_table_artifact(table, key=artifact_key("culprits", name), description=description)
    get_run_logger().info("%s %s", report.summary, facts.work(report.counts))


def artifact_key(kind: str, name: str) -> str:
    """Prefect allows lower-case letters, digits and dashes; a hash keeps other names apart."""
    plain = "".join(c if c.isascii() and c.isalnum() else "-" for c in name.lower())
    exact = plain == name.replace("_", "-")
    return f"{kind}-{plain[:60]}" + (
        "" if exact else f"-{digest(name.encode(errors='replace'))[:6]}"
    )
