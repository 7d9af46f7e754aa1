"""The calls that set a GPU up, against a stand-in. Real processes are in engine/test_long_runs.py."""

from unittest.mock import Mock, call

import pytest
import torch

from deepbelief import RBM
from deepbelief.cli.torchrun import process_group


@pytest.fixture
def second_of_two(monkeypatch):
    for name, value in {"WORLD_SIZE": "4", "RANK": "3", "LOCAL_RANK": "1", "LOCAL_WORLD_SIZE": "2"}.items():
        monkeypatch.setenv(name, value)
    calls = Mock()
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("cuda"))
    monkeypatch.setattr(torch.accelerator, "device_count", lambda: 2)
    monkeypatch.setattr(torch.accelerator, "set_device_index", calls.choose)
    monkeypatch.setattr(torch.distributed, "init_process_group", calls.join)
    monkeypatch.setattr(torch.distributed, "destroy_process_group", calls.leave)
    monkeypatch.setattr("deepbelief.cli.torchrun.Ranks", Mock())
    return calls


@pytest.mark.parametrize("device", ["cuda", "auto"])
def test_a_rank_takes_its_own_gpu_and_keeps_a_backend_for_the_cpu(second_of_two, device):
    own = torch.device("cuda", 1)
    with process_group(model := RBM(device=device)):
        assert (model.device, model.distributed) == ("cuda:1", True)
    assert second_of_two.mock_calls == [call.choose(own), call.join("cpu:gloo,cuda:nccl", device_id=own), call.leave()]


@pytest.mark.parametrize(
    ("device", "n_processes", "cause"), [("cuda:0", 2, "cannot share"), ("cuda", 3, "there are 2")]
)
def test_ranks_do_not_share_a_gpu(second_of_two, monkeypatch, device, n_processes, cause):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(n_processes))
    with pytest.raises(ValueError, match=cause), process_group(RBM(device=device)):
        pass
    assert not second_of_two.mock_calls
