"""From a frame to the answer with the network on the GPU, and the head after it on the CPU."""

import pytest

import edgert
from edgert_cli import main
from vision.test_format1 import assert_as_recorded
from vision.test_heads import compiled
from vision.tiny_networks import HEIGHT, WIDTH, network


@pytest.mark.parametrize(("task", "batch"), [("classify", 3), ("retinaface", 1)])
def test_a_task_gives_the_cpus_answer(task, batch, tmp_path):
    bundle = compiled(network(task), task, tmp_path, shapes=(batch, 3, HEIGHT, WIDTH), opencl="generic")
    assert_as_recorded(edgert.load(bundle, device="opencl"), task)
    assert main(["smoke", str(bundle), "--compare"]) == 0
