"""Index: cut the plain probe of every op, so that equal ops share one."""

from opdiff.program.cut import Cut, Port, cut
from opdiff.program.graph import Graph
from opdiff.program.model import Json
from opdiff.store.keys import key
from opdiff.tasks.job import Job, Stage

INDEX = Stage("index", "List a model's ops and cut a probe for each.")


def index(graph: Graph, program: str) -> Job:
    def cut_all() -> Json:
        texts: dict[str, int] = {}
        probes = []
        for op in filter(graph.is_computation, graph.ops):
            probe = cut(graph, [op], graph.used(op))
            number = texts.setdefault(probe.text, len(texts))
            probes.append([op.id, number, probe.inputs, probe.outputs])
        return {"texts": list(texts), "probes": probes}

    return Job(INDEX, key("index", program), cut_all, area="private")


def read_probes(record: Json) -> dict[int, Cut]:
    return {
        op: Cut(
            record["texts"][k], tuple(Port(*p) for p in inputs), tuple(Port(*p) for p in outputs)
        )
        for op, k, inputs, outputs in record["probes"]
    }
