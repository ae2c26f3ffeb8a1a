"""From a plain matrix product to one that gathers its rows while it multiplies.

Each rank has `m` rows of A and a B of its own, and wants all ranks' rows times its B. Run this with
`python docs/tutorials/all_gather_matmul.py`. It needs no GPU.
"""

import numpy as np

import symtile as st
import symtile.language as sl

TILE = 32


# Step 1: the plain product.
#
# A descriptor pads with zeros where a tile leaves the matrix, so any shape works. The operands of
# `dot` come straight from loads, which lets the compiler fetch them ahead of their turn.


@st.jit
def multiply_tile(a, b, row, column, m, n, k):
    left = sl.make_tensor_descriptor(a, (m, k), (k, 1), (TILE, TILE))
    right = sl.make_tensor_descriptor(b, (k, n), (n, 1), (TILE, TILE))
    total = sl.zeros((TILE, TILE), sl.float32)
    for depth in range(0, k, TILE):
        total = sl.dot(left.load((row, depth)), right.load((depth, column)), total)
    return total


# The kernel is persistent: however many blocks are launched, they share out the tiles. That will
# matter once blocks wait for each other, since all of them must then be on the GPU at once.


@st.jit
def matmul(a, b, out, m, n, k):
    result = sl.make_tensor_descriptor(out, (m, n), (n, 1), (TILE, TILE))
    across = sl.cdiv(n, TILE)
    for tile in range(sl.program_id(0), sl.cdiv(m, TILE) * across, sl.num_programs(0)):
        row, column = tile // across * TILE, tile % across * TILE
        result.store((row, column), multiply_tile(a, b, row, column, m, n, k))


# Step 2: gather, then multiply.
#
# `gathered` is symmetric, so an offset into it names the same place on every rank. A strip is the
# rows that one row of tiles reads, and they lie together in memory.


@st.jit
def send_strip(a, gathered, row, peer, m, k):
    nbytes = min(TILE, m - row) * k * a.dtype.element_ty.itemsize
    sl.put_bytes(gathered + (sl.rank() * m + row) * k, a + row * k, nbytes, peer)


@st.jit
def all_gather(a, gathered, m, k):
    for row in range(sl.program_id(0) * TILE, m, sl.num_programs(0) * TILE):
        for peer in range(sl.world_size()):
            send_strip(a, gathered, row, peer, m, k)
    sl.barrier()


# Step 3: one kernel.
#
# In step 2 nothing is multiplied until the last byte of the slowest rank has come. But a tile needs
# only one strip. So each strip gets a signal, and each tile waits for the one that it reads.
#
# Two rules keep this from deadlocking or idling. A block sends before it waits, so nobody waits for
# a block that is itself stuck. And a rank starts on its own rows, while the rest are on their way.


@st.jit
def all_gather_matmul(a, b, out, gathered, arrived, epoch, m, n, k):
    rank, ranks = sl.rank(), sl.world_size()
    strips, across = sl.cdiv(m, TILE), sl.cdiv(n, TILE)

    # Peers are served in the order in which they will want these rows.
    for parcel in range(sl.program_id(0), ranks * strips, sl.num_programs(0)):
        peer, strip = (rank - parcel // strips) % ranks, parcel % strips
        send_strip(a, gathered, strip * TILE, peer, m, k)
        sl.signal(arrived + rank * strips + strip, epoch, peer)

    for tile in range(sl.program_id(0), ranks * strips * across, sl.num_programs(0)):
        source, strip = (rank + tile // across // strips) % ranks, tile // across % strips
        row, column = strip * TILE, tile % across * TILE
        sl.wait(arrived + source * strips + strip, epoch, source)
        total = multiply_tile(gathered + source * m * k, b, row, column, m, n, k)
        result = sl.make_tensor_descriptor(out + source * m * n, (m, n), (n, 1), (TILE, TILE))
        result.store((row, column), total)


# Step 4: calling it again.
#
# Signals only grow: call number `epoch` sets them to that number, so they are never reset. But a
# fast rank could now overwrite rows that a slow one is still reading. Two buffers, used in turn,
# prevent it. A rank cannot end a call before every rank has begun it, and so has ended the call
# before, which was the last to read the other buffer.


def launch(kernel, *arguments):
    kernel[kernel.prepare(*arguments)](*arguments)


def main(world, m=50, n=70, k=90):
    rng = np.random.default_rng(world.rank)
    gathered = world.empty((2, world.size * m, k), "float32")
    arrived = world.zeros(world.size * st.cdiv(m, TILE), "uint64")
    shards = rng.standard_normal((4, m, k), np.float32)
    weights = rng.standard_normal((k, n), np.float32)
    a, b = st.to_device(shards), st.to_device(weights)
    outs = st.empty((4, world.size * m, n), "float32")

    launch(all_gather, a[0], gathered[0], m, k)
    launch(matmul, gathered[0], b, outs[0], world.size * m, n, k)
    for epoch in 1, 2:
        buffer = gathered[epoch % 2]
        launch(all_gather_matmul, a[epoch], b, outs[epoch], buffer, arrived, epoch, m, n, k)

    # Step 5: the library's version. It also sends from inside the loop over `depth`, keeps the
    # epoch on the device so that a graph can replay it, and checks that the ranks agree.
    st.fused.all_gather_matmul(world, a[3], b, outs[3])

    everyone = np.concatenate(world.all_gather_object(shards), axis=1)
    return np.abs(outs.numpy() - everyone.astype(np.float64) @ weights).max(axis=(1, 2))


if __name__ == "__main__":
    errors = np.max(st.spawn(main, ranks=3), axis=0)
    for name, error in zip(("in turn", "fused", "fused again", "library"), errors, strict=True):
        print(f"{name}: the largest error is {error:.1e}")
        assert error < 1e-3
