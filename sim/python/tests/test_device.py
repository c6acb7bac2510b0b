import copy
import io

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import tidelock


@pytest.fixture
def device():
    with tidelock.check() as report:
        yield
    assert not report.errors, str(report)


def test_the_devices_are_there_only_in_the_block():
    with tidelock.check(devices=3) as report:
        assert torch.cuda.device_count() == torch.accelerator.device_count() == 3
        with pytest.raises(RuntimeError, match="invalid device ordinal"):
            torch.ones(1, device="cuda:3")
        with pytest.raises(RuntimeError, match="do not nest"), tidelock.check():
            pass
    assert not torch.cuda.is_available() and not report.is_clean and "never used" in str(report)


def reloaded(tensor):
    torch.save(tensor, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), map_location="cuda:1")


def by_default(_):
    with torch.device("cuda:1"):
        return nn.Linear(2, 2).weight


@pytest.mark.parametrize(
    "make",
    [
        lambda x: x.cpu().to(1),
        lambda x: torch.ones(2).to(x),
        lambda x: torch.ones(2).type_as(x).half(),
        lambda x: x.new_zeros(3),
        lambda x: x.new_tensor([1, 2]),
        lambda x: x.new_empty(0),
        lambda x: x.expand(2, 2).reshape(4),
        lambda x: torch.as_tensor([1], device=x.device),
        lambda x: torch.zeros_like(x.cpu(), device=1),
        lambda x: torch.randn(2, device=x.device, generator=torch.Generator("cuda:1").manual_seed(1)),
        lambda x: torch.cat([x, x], out=x.new_empty(0)),
        lambda x: nn.BatchNorm1d(2).cuda(1).running_mean,
        copy.deepcopy,
        reloaded,
        by_default,
    ],
)
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_where_results_are(device, make, mode):
    with mode():
        result = make(torch.ones(2, device="cuda:1"))
        assert (result.device, result.is_cuda, result.get_device()) == (torch.device("cuda:1"), True, 1)
        assert result.cpu().is_cpu and torch.zeros_like(result, device="cpu").is_cpu
        assert "device='cuda:1'" in repr(result)


def test_mixed_devices_are_refused(device):
    x = torch.ones(2, device="cuda")
    for other, name in ((torch.ones(2), "cpu"), (x.to("cuda:1"), "cuda:1")):
        with pytest.raises(RuntimeError, match=f"two devices, cuda:0 and {name}"):
            x + other
    with pytest.raises(TypeError, match="can't convert cuda:0"):
        x.numpy()
    assert (x * torch.tensor(2))[torch.tensor([0])].tolist() == [2]


def test_training_across_devices_gives_the_values_of_the_cpu(device):
    def train(first, second):
        torch.manual_seed(0)
        layers = nn.TransformerEncoderLayer(8, 2, 8).to(first), nn.Linear(8, 1).to(second)
        parameters = [parameter for layer in layers for parameter in layer.parameters()]
        optimizer = torch.optim.AdamW(parameters)
        for _ in range(2):
            hidden = checkpoint(layers[0], torch.randn(3, 8).to(first), use_reentrant=False)
            layers[1](hidden.to(second)).square().mean().backward()
            assert all(parameter.grad.device == parameter.device for parameter in parameters)
            nn.utils.clip_grad_norm_(parameters, 0.1)
            optimizer.step()
        return [parameter.cpu() for parameter in parameters]

    torch.testing.assert_close(train("cuda:0", "cuda:1"), train("cpu", "cpu"))


def test_autocast_and_its_scaler(device):
    layer = nn.Linear(2, 2).cuda()
    optimizer, scaler, before = (
        torch.optim.SGD(layer.parameters()),
        torch.amp.GradScaler(init_scale=4),
        layer.bias.clone(),
    )
    with torch.autocast("cuda"):
        assert torch.is_autocast_enabled()
        result = layer(torch.ones(2, device="cuda"))
    assert result.dtype == torch.float16 and result.is_cuda
    scaler.scale(result.sum()).backward()
    scaler.step(optimizer)
    scaler.update()
    torch.testing.assert_close(layer.bias, before - 1e-3)


def test_a_loader_pins_its_batches(device):
    loader = torch.utils.data.DataLoader(torch.arange(4), batch_size=2, pin_memory=True, num_workers=1)
    assert [(batch.is_pinned(), batch.cuda(non_blocking=True).tolist()) for batch in loader] == [
        (True, [0, 1]),
        (True, [2, 3]),
    ]


def test_compiled_code_runs_eagerly_and_says_so():
    with tidelock.check() as report:
        assert (
            torch.compile(lambda x: x + 1, mode="reduce-overhead")(torch.ones(1, device="cuda")).item() == 2
        )
    assert report.is_clean and "run eagerly" in str(report)


def test_hooks_on_saved_tensors_see_the_device(device):
    seen, x = [], torch.ones(2, device="cuda", requires_grad=True)
    with torch.autograd.graph.saved_tensors_hooks(
        lambda t: seen.append(t.is_cuda) or t.cpu(), lambda t: t.cuda()
    ):
        y = x.exp()
    y.sum().backward()
    assert seen == [True] and x.grad.is_cuda


def test_lists_across_devices(device):
    sums = torch._foreach_add([torch.ones(1, device=index) for index in (0, 1)], 1)
    assert [(tensor.device.index, tensor.item()) for tensor in sums] == [(0, 2), (1, 2)]
