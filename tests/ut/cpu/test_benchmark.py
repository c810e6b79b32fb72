"""The benchmark's own arithmetic and guards. Nothing here judges a time."""

import contextlib
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.cpu import __main__ as command
from benchmarks.cpu import report
from benchmarks.cpu.cases import FUNCTIONS, LISTS, TINY, load_layers
from benchmarks.cpu.measure import MSOPS, Check, Row, check_chains
from benchmarks.cpu.race import BenchmarkError, Entrant, Track, disagreement

ROWS = [
    Row("wins", "convolution", "first", "forward", msops=1, torch=9, onnxruntime=8),
    Row("loses", "convolution", "last", "forward", msops=2, torch=1),
]


@pytest.fixture
def restored_environment(monkeypatch):
    for name in ("MSOPS_NUM_THREADS", "MSOPS_BACKEND"):
        monkeypatch.setenv(name, "")


def test_output_shapes_are_pytorchs():
    torch = pytest.importorskip("torch")
    for layer in (layer for name in LISTS for layer in load_layers(name)):
        inputs = [torch.zeros(0, *layer.x[1:]), *([torch.zeros(layer.w)] if layer.w else [])]
        y = getattr(torch.nn.functional, layer.fn)(*inputs, **layer.kwargs)
        assert list(y.shape[1:]) == layer.y[1:], layer.name


def test_verdicts_use_the_fastest_peer_and_show_losses():
    cells = [cell.strip() for cell in report.verdicts(ROWS).splitlines()[-1].split("|")[1:-1]]
    expected = ["Convolution, forward", "2.00", "1.4, met", "0.50 (loses, last)", "0.9, **missed**"]
    assert cells == expected


def test_a_family_is_judged_over_both_passes():
    rows = [Row("a", "resize", "first", "forward", 1, 8), Row("b", "resize", "last", "train", 2, 1)]
    cells = [cell.strip() for cell in report.verdicts(rows).splitlines()[-1].split("|")[1:-1]]
    assert cells == ["The resize family", "2.00", "1.5, met", "0.50 (b, last)", "0.8, **missed**"]


def test_one_family_can_be_chosen():
    args = command.parse(["--family", "padding", "--pass", "train"])
    chosen = {(case.family, case.layout, case.phase) for case in command.chosen_family_layers(args)}
    assert args.part == ["families"]
    assert chosen == {("padding", "first", "train"), ("padding", "last", "train")}


def test_a_chain_is_held_to_a_share_of_a_copy():
    chains = [
        Row(name, "chain", "first", "forward", msops=seconds, torch=99, limit=2)
        for name, seconds in (("quick", 1), ("slow", 4))
    ]
    (check,) = check_chains([*ROWS, *chains])
    assert (check.measured, check.met) == ("mean 1.00, worst 0.50 (slow)", False)
    assert not list(check_chains(ROWS))


def test_the_traffic_of_a_function_counts_each_array_once():
    gate = replace(FUNCTIONS[-1], shapes=((2, 5), (2, 1), (2, 5)))
    assert gate.traffic == sum(x.nbytes for x in gate.inputs()) + 40


def test_nan_or_another_shape_is_a_disagreement():
    ones = np.ones(3)
    assert disagreement([ones, ones], [ones, ones * 2]) == 0.5
    assert not disagreement([ones, ones * np.nan], [ones, ones]) < 1
    assert not disagreement([ones], [ones[:1]]) < 1


def test_results_that_differ_are_never_timed(restored_environment):
    other = replace(TINY, kwargs={"kernel_size": 3, "stride": 1})
    with contextlib.closing(Track(1, 1, 0)) as track, pytest.raises(BenchmarkError, match="On x,"):
        track.race("x", *(Entrant(MSOPS, "layer", (case,)) for case in (TINY, other)), checked=2)


def test_writing_the_docs_replaces_only_the_results(tmp_path, monkeypatch):
    pytest.importorskip("matplotlib")
    monkeypatch.setattr(command.pages, "DOCS", tmp_path)
    page = tmp_path / "performance.md"
    start, end = "<!-- cpu results -->\n", "<!-- end of cpu results -->"
    page.write_text(f"before\n{start}stale\n{end}\nafter\n")
    results = report.markdown("setting", ROWS, ROWS, [Check("size", "4", "3", False)])
    command.write_docs(results, ROWS, 2)
    assert page.read_text() == f"before\n{start}{results}{end}\nafter\n"
    assert "2.0x" in (tmp_path / "cpu-speed.svg").read_text()


@pytest.mark.slow
def test_the_command_runs_a_layer_beside_both_peers(capsys, restored_environment):
    pytest.importorskip("onnxruntime")
    command.main(["lenet-5x5", "--rounds", "1", "--seconds", "0", "--threads", "1"])
    assert capsys.readouterr().out.count("| lenet-5x5") == 4


@pytest.mark.slow
def test_the_command_runs_the_functions_alone(capsys, restored_environment):
    pytest.importorskip("onnxruntime")
    command.main(["small", "classes", "--part", "functions", "--rounds", "1", "--seconds", "0"])
    assert capsys.readouterr().out.count("% of copy") == 4
