"""One rank's use of the torch backend and of mori.ccl: process_group_program.py STORE DEVICE."""

import copy
import os
import sys

import pytest
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

import symtile as st
import symtile.torch


def train(model, group, device):
    model = DistributedDataParallel(model.to(device), process_group=group, bucket_cap_mb=0.002)
    optimiser = torch.optim.SGD(model.parameters(), 0.05, momentum=0.9)
    x = torch.randn((32, 16), generator=torch.Generator().manual_seed(dist.get_rank())).to(device)
    losses = []
    for _ in range(8):
        optimiser.zero_grad()
        loss = (model(x) - x[:, :4].sin()).square().mean()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    assert losses[-1] < 0.7 * losses[0]
    return [each.detach().cpu() for each in model.parameters()]


def check_training(gloo, device):
    # Each rank starts from other weights, so the broadcast matters too.
    torch.manual_seed(dist.get_rank())
    model = torch.nn.Sequential(torch.nn.Linear(16, 64), torch.nn.Tanh(), torch.nn.Linear(64, 4))
    ours, theirs = train(copy.deepcopy(model), None, device), train(model, gloo, device)
    # With two ranks there is only one order of adding.
    assert all(map(torch.equal, ours, theirs))


def every_call(group, device):
    rank = dist.get_rank()

    def new(*shape):
        return torch.arange(torch.Size(shape).numel(), device=device).view(shape) + 100.0 * rank

    results = [strided := new(3, 4).T, most := new(5), copied := new(5), at_one := new(5)]
    dist.all_reduce(strided, group=group)
    dist.all_reduce(most, dist.ReduceOp.MAX, group, async_op=True).wait()
    dist.broadcast(copied, 1, group)
    dist.reduce(at_one, 1, group=group)
    results = results[: 3 + rank]
    results += [whole := new(10), part := new(5), dealt := new(6), uneven := new(3 + 2 * rank)]
    dist.all_gather_into_tensor(whole, new(5), group)
    dist.reduce_scatter_tensor(part, new(10), group=group)
    dist.all_to_all_single(dealt, new(6), group=group)
    dist.all_to_all_single(uneven, new(4), [[1, 2], [3, 2]][rank], [[1, 3], [2, 2]][rank], group)
    dist.all_reduce(nothing := new(0, 8), group=group)
    assert nothing.data_ptr() == 0
    listed, gathered, scattered = [new(5), new(5)], [new(2), new(2)], new(2)
    dist.all_gather(listed, new(5), group)
    dist.gather(new(2), gathered if rank == 0 else None, 0, group)
    dist.scatter(scattered, [new(2), -new(2)] if rank == 1 else None, 1, group)
    objects = [None, None]
    dist.all_gather_object(objects, {"rank": "x" * rank}, group)
    dist.barrier(group)
    return [each.tolist() for each in (*results, *listed, *gathered, scattered)], objects


def check_groups(device):
    alone = [dist.new_group([rank]) for rank in range(2)][dist.get_rank()]
    dist.all_reduce(x := torch.ones(5, device=device), group=alone)
    assert x.tolist() == [1] * 5
    with pytest.raises(st.PeerError, match="has 6 elements"):
        dist.all_reduce(torch.ones(8 - 2 * dist.get_rank(), device=device))
        dist.barrier()
    with pytest.raises(st.UsageError, match="neither send nor recv"):
        dist.send(x, 1 - dist.get_rank())


def check_mori(world, device):
    from mori import ccl

    rank, x = world.rank, torch.arange(8, device=device) + 10.0 * world.rank
    gather, out = ccl.AllgatherSdma(rank, 2), torch.zeros(16, device=device)
    assert gather(x, out, 3) is True
    assert out[:7].tolist() == [0, 1, 2, 10, 11, 12, 0]
    halves = torch.zeros(8, dtype=torch.float16, device=device)
    assert gather.start_async(x.half(), halves, 3) and gather.is_async_in_progress()
    assert gather.wait_async() > 0 and not gather.is_async_in_progress()
    assert halves.view(2, 4)[:, :3].tolist() == [[0, 1, 2], [10, 11, 12]]
    with pytest.raises(st.UsageError, match="output_data has 16 bytes, but the count needs 64"):
        gather(x, halves, 8)

    deal = ccl.All2allSdma(rank, 2, output_buffer_size=64, copy_output_to_user=False)
    assert deal(x, out.zero_(), 2) > 0
    wanted = [2 * rank + each for each in (0, 1, 10, 11)]
    assert deal.get_output_transit_buffer(torch.float32)[:4].tolist() == wanted
    assert not out.any()

    assert ccl.AllreduceSdma(rank, 2, dtype=torch.float32).allreduce_inplace(x, 3)
    assert x[:4].tolist() == [10, 12, 14, 3 + 10 * rank]


def main(store, device):
    rank = int(os.environ["SYMTILE_RANK"])
    torch.set_num_threads(1)
    dist.init_process_group("symtile", f"file://{store}", rank=rank, world_size=2)
    gloo = dist.new_group(backend="gloo")
    check_training(gloo, device)
    assert every_call(None, device) == every_call(gloo, "cpu")
    check_groups(device)
    with st.init(dist.group.WORLD, heap_bytes=1 << 24) as world:
        check_mori(world, device)
        world.barrier()
    dist.destroy_process_group()
    # In one piece, since the ranks share their output.
    sys.stdout.write(f"rank {rank} matched gloo\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
