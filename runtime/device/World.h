//===- World.h - Peers, quiet and the barrier -------------------*- C++ -*-===//
//
// `proxy` is nonzero if some peer may not be mapped. It is a constant in every
// call, so a kernel whose peers are all mapped holds no code for the ring.
//
//===----------------------------------------------------------------------===//

#ifndef SYMTILE_RUNTIME_DEVICE_WORLD_H
#define SYMTILE_RUNTIME_DEVICE_WORLD_H

#include "runtime/device/Ring.h"

SYMTILE_ENTRY int32_t symtile_rank(symtile::device::DeviceState *state) {
  return state->rank;
}

SYMTILE_ENTRY int32_t symtile_world_size(symtile::device::DeviceState *state) {
  return state->worldSize;
}

/// In bytes. Any `peer` is safe to ask about.
SYMTILE_ENTRY int64_t symtile_peer_offset(symtile::device::DeviceState *state,
                                          uint32_t arena, uint32_t peer) {
  return state->peerOffset[arena][peer % symtile::abi::MaxRanks];
}

SYMTILE_ENTRY uint32_t symtile_is_mapped(symtile::device::DeviceState *state,
                                         uint32_t peer) {
  return state->mapped[peer % symtile::abi::MaxRanks];
}

/// Returns once the block's puts have landed; nonzero if it gave up.
SYMTILE_ENTRY uint32_t symtile_quiet(symtile::device::DeviceState *state,
                                     uint32_t proxy,
                                     symtile::device::Text text) {
  using namespace symtile::device;
  symtile_drain();
  symtile_sync_threads();
  bool failed = false;
  if (isLeader()) {
    symtile_release(true);
    if (proxy && state->ring)
      failed = !await(state, &ringOf(state)->completed,
                      peek(&state->nextTicket), NoSource, text);
  }
  return symtile_vote(failed);
}

namespace symtile::device {

/// Counts this block in. Returns the barrier's epoch times two, plus one in the
/// rank's last block to arrive.
SYMTILE_HELPER uint64_t arrive(DeviceState *state) {
  uint64_t epoch = peek(&state->barrierEpoch) + 1;
  uint64_t blocks = uint64_t{symtile_num_blocks(0)} * symtile_num_blocks(1) *
                    symtile_num_blocks(2);
  if (blocks > 1) {
    symtile_release(false);
    if (updateLocal(abi::AtomicOp::Add, &state->barrierArrivals, 1) + 1 <
        blocks)
      return epoch * 2;
    symtile_acquire(false);
    poke(&state->barrierArrivals, 0);
  }
  poke(&state->barrierEpoch, epoch);
  symtile_drain();
  return epoch * 2 + 1;
}

/// Sets this rank's barrier signal on every peer. Returns false if it gave up.
SYMTILE_HELPER bool announce(DeviceState *state, uint64_t epoch, bool proxy,
                             Text ringText) {
  uint32_t ranks = state->worldSize;
  uint64_t mine = state->barrierSignals + state->rank * sizeof(uint64_t);
#pragma nounroll
  for (uint32_t peer = symtile_thread_id(); peer < ranks;
       peer += blockThreads())
    if (!proxy || symtile_is_mapped(state, peer))
      symtile_notify(mine + symtile_peer_offset(state, abi::Uncached, peer), 8,
                     false, epoch, true);
  for (uint32_t peer = 0; proxy && peer < ranks; ++peer) {
    if (symtile_is_mapped(state, peer))
      continue;
    int64_t ticket = symtile_ring_reserve(state, 1, ringText);
    if (ticket < 0)
      return false;
    if (isLeader()) {
      *at<uint64_t>(symtile_ring_staging(state, ticket, 0)) =
          symtile_ring_place(state, mine, abi::Uncached, peer);
      *at<uint64_t>(symtile_ring_staging(state, ticket, 16)) = epoch;
    }
    symtile_ring_post(state, ticket, 1, abi::CommandKind::Signal,
                      abi::AtomicOp::Exchange, 1, 8, 0, ringText);
  }
  return true;
}

} // namespace symtile::device

/// Waits for all blocks of all ranks; nonzero if it gave up. The block has
/// drained and synchronised before the call.
SYMTILE_ENTRY uint32_t symtile_barrier(symtile::device::DeviceState *state,
                                       uint32_t proxy,
                                       symtile::device::Text text,
                                       symtile::device::Text ringText) {
  using namespace symtile::device;
  if (proxy && symtile_quiet(state, proxy, ringText))
    return 1;
  uint64_t arrival = fromLeader(isLeader() ? arrive(state) : 0);
  uint64_t epoch = arrival / 2;
  if (arrival % 2 && !announce(state, epoch, proxy, ringText))
    return 1;

  auto *signals = at<uint64_t>(state->barrierSignals);
  uint32_t ranks = state->worldSize;
  bool failed = false;
#pragma nounroll
  for (uint32_t peer = symtile_thread_id(); peer < ranks;
       peer += blockThreads())
    if (!failed)
      failed = !await(state, signals + peer, epoch, peer, text);
    else if (peek(signals + peer) < epoch)
      symtile_blame(state, peer);
  return symtile_vote(failed);
}

#endif // SYMTILE_RUNTIME_DEVICE_WORLD_H
