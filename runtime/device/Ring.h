//===- Ring.h - The kernel's end of the command ring ------------*- C++ -*-===//
//
// The whole block calls each of these, except where it says otherwise. Those
// that can wait return nonzero, in every thread, if they gave up.
//
//===----------------------------------------------------------------------===//

#ifndef SYMTILE_RUNTIME_DEVICE_RING_H
#define SYMTILE_RUNTIME_DEVICE_RING_H

#include "runtime/device/Report.h"

namespace symtile::device {

inline constexpr uint64_t StagingBytes = abi::RingSlots * abi::SlotBytes;
inline constexpr uint32_t NoSource = ~0U;

SYMTILE_HELPER SYMTILE_GLOBAL abi::Ring *ringOf(DeviceState *state) {
  return at<abi::Ring>(state->ring);
}

SYMTILE_HELPER SYMTILE_GLOBAL abi::Command *commandOf(DeviceState *state,
                                                      uint64_t ticket) {
  return &ringOf(state)->commands[ticket % abi::RingSlots];
}

/// Where byte `offset` of a command's staging lies in the ring's.
SYMTILE_HELPER uint64_t stagingOffset(uint64_t ticket, uint64_t offset) {
  return (ticket * abi::SlotBytes + offset) % StagingBytes;
}

} // namespace symtile::device

/// Takes `slots` tickets and waits for their staging to be free. Returns the
/// first, or a negative number if it gave up.
SYMTILE_ENTRY int64_t symtile_ring_reserve(symtile::device::DeviceState *state,
                                           uint32_t slots,
                                           symtile::device::Text text) {
  using namespace symtile;
  using namespace symtile::device;
  uint64_t ticket = 0;
  if (isLeader()) {
    ticket = updateLocal(abi::AtomicOp::Add, &state->nextTicket, slots);
    uint64_t end = ticket + slots;
    if (end > abi::RingSlots && !await(state, &ringOf(state)->retired,
                                       end - abi::RingSlots, NoSource, text))
      ticket = ~uint64_t{0};
  }
  return static_cast<int64_t>(fromLeader(ticket));
}

/// The address of a byte of a command's staging. Any thread may ask.
SYMTILE_ENTRY uint64_t symtile_ring_staging(symtile::device::DeviceState *state,
                                            uint64_t ticket, uint32_t offset) {
  using namespace symtile::device;
  return addressOf(ringOf(state)->staging) + stagingOffset(ticket, offset);
}

/// The Place of a local symmetric address on `peer`. Any thread may ask.
SYMTILE_ENTRY uint64_t symtile_ring_place(symtile::device::DeviceState *state,
                                          uint64_t address, uint32_t arena,
                                          uint32_t peer) {
  using namespace symtile::abi;
  // An address outside the heap must not spill into the other fields.
  constexpr uint64_t Furthest = (uint64_t{1} << PlaceArenaShift) - 16;
  uint64_t offset = address - state->arenaBase[arena];
  return uint64_t{peer} << PlacePeerShift | uint64_t{arena} << PlaceArenaShift |
         (offset < Furthest ? offset : Furthest);
}

/// Hands a staged command to the host, and waits for its results if it has any.
SYMTILE_ENTRY uint32_t symtile_ring_post(
    symtile::device::DeviceState *state, uint64_t ticket, uint32_t slots,
    symtile::abi::CommandKind kind, symtile::abi::AtomicOp op, uint32_t units,
    uint32_t unitBytes, uint32_t wordBytes, symtile::device::Text text) {
  using namespace symtile;
  using namespace symtile::device;
  symtile_drain();
  symtile_sync_threads();
  if (isLeader()) {
    SYMTILE_GLOBAL abi::Command *command = commandOf(state, ticket);
    command->kind = kind;
    command->op = op;
    command->slots = slots;
    command->units = units;
    command->unitBytes = unitBytes;
    command->wordBytes = wordBytes;
    symtile_notify(addressOf(&command->posted), 8, false, ticket + 1, true);
  }
  if (kind != abi::CommandKind::Get && kind != abi::CommandKind::Atomic)
    return 0;
  return symtile_vote(isLeader() && !await(state, &ringOf(state)->completed,
                                           ticket + slots, NoSource, text));
}

/// Gives back the slots of a command whose results have been read.
SYMTILE_ENTRY void symtile_ring_release(symtile::device::DeviceState *state,
                                        uint64_t ticket) {
  using namespace symtile::device;
  symtile_drain();
  symtile_sync_threads();
  if (isLeader())
    symtile_notify(addressOf(&commandOf(state, ticket)->released), 8, false,
                   ticket + 1, true);
}

#endif // SYMTILE_RUNTIME_DEVICE_RING_H
