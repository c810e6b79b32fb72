import pytest

from msops.runtime.graph.program import Program


@pytest.fixture
def launches(monkeypatch):
    """The names of the operators that msops has run."""
    names, run = [], Program.run

    def recorded(program, *arguments):
        names.extend(node.op.name for node in program.graph.nodes)
        return run(program, *arguments)

    monkeypatch.setattr(Program, "run", recorded)
    return names
