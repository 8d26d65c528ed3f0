import pytest

from alexnet.machine import describe_machine, summarise_machine


@pytest.mark.parametrize(("cores", "words"), [(1, "1 core of"), (2, "2 cores of")])
def test_a_cpu_is_named_with_its_cores(cores, words):
    assert summarise_machine(describe_machine() | {"cores": cores}, "cpu").startswith(words)
