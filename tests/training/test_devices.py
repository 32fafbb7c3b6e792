import json
import os
import subprocess
import sys

import numpy as np

from tests.helpers import ROOT


def test_one_device_four_devices_and_accumulation_agree(trained_run):
    """Five rows of 12, 11, 9, 1 and 2 tokens, so one of four devices gets only padding."""

    def outcome(devices, accumulation):
        command = [
            sys.executable,
            "-m",
            "tests.training.on_devices",
            trained_run,
            str(accumulation),
        ]
        environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu"}
        result = json.loads(subprocess.check_output(command, cwd=ROOT, env=environment))
        assert result["devices"] == devices and result["donated"]
        return result

    one = outcome(1, 1)
    assert one["metrics"][1] == 35 and np.abs(one["update"]).max() > 0.05
    assert [len(lines) for lines in one["text"]] == [0, 1, 3, 4, 5, 11]
    for other in (outcome(4, 1), outcome(2, 3)):
        np.testing.assert_allclose(other["metrics"], one["metrics"], rtol=1e-5)
        np.testing.assert_allclose(other["update"], one["update"], atol=1e-5, rtol=0)
        np.testing.assert_allclose(other["gradient"], one["gradient"], atol=1e-6, rtol=0)
        assert other["text"] == one["text"]
