//===- Proxy.cpp - The consumer of the command ring -----------------------===//

#include "runtime/proxy/Proxy.h"
#include "runtime/Error.h"
#include "runtime/Memory.h"
#include "runtime/Waiting.h"

#include <algorithm>
#include <cstring>

namespace symtile {

using abi::CommandKind;

static constexpr uint64_t StagingBytes = abi::RingSlots * abi::SlotBytes;
/// Completing part of the ring at a time lets kernels refill it meanwhile.
static constexpr uint64_t BatchSlots = abi::RingSlots / 4;

static uint64_t acquire(uint64_t &word) {
  return std::atomic_ref(word).load(std::memory_order_acquire);
}

static void release(uint64_t &word, uint64_t value) {
  std::atomic_ref(word).store(value, std::memory_order_release);
}

static Remote decode(abi::Place place) {
  return {static_cast<int>(place >> abi::PlacePeerShift),
          static_cast<abi::Arena>(place >> abi::PlaceArenaShift & 1),
          place & ((uint64_t(1) << abi::PlaceArenaShift) - 1)};
}

Proxy::Proxy(abi::Ring &ring, std::unique_ptr<Transport> transport,
             std::function<void(const std::string &)> onFailure)
    : ring(ring), transport(std::move(transport)), next(ring.completed),
      thread([this, onFailure = std::move(onFailure)] {
        try {
          run();
        } catch (const std::exception &error) {
          onFailure(error.what());
        }
      }) {}

Proxy::~Proxy() {
  stopping = true;
  thread.join();
}

void Proxy::run() {
  for (Backoff idle; !stopping.load(std::memory_order_relaxed);) {
    bool took = takeCommands();
    if (retireCommands() || took)
      idle = Backoff();
    else
      idle.pause();
  }
  retireCommands();
}

bool Proxy::takeCommands() {
  uint64_t first = next;
  while (next - first < BatchSlots) {
    abi::Command &command = ring.commands[next % abi::RingSlots];
    if (acquire(command.posted) != next + 1)
      break;
    execute(command, next);
    transport->fence();
    bool hasResults =
        command.kind == CommandKind::Get || command.kind == CommandKind::Atomic;
    taken.push_back({next, next + command.slots, hasResults});
    next += command.slots;
  }
  if (next == first)
    return false;
  transport->flush();
  release(ring.completed, next);
  return true;
}

bool Proxy::retireCommands() {
  size_t before = taken.size();
  uint64_t retired = 0;
  for (; !taken.empty(); taken.pop_front()) {
    auto [ticket, end, hasResults] = taken.front();
    if (hasResults &&
        acquire(ring.commands[ticket % abi::RingSlots].released) != ticket + 1)
      break;
    retired = end;
  }
  if (taken.size() == before)
    return false;
  release(ring.retired, retired);
  return true;
}

uint8_t *Proxy::staged(uint64_t at) const {
  return &ring.staging[at % StagingBytes];
}

void Proxy::execute(const abi::Command &command, uint64_t ticket) {
  uint64_t units = command.units;
  uint64_t unitBytes = command.unitBytes;
  bool copies =
      command.kind == CommandKind::Put || command.kind == CommandKind::Get;
  bool compares = !copies && command.op == abi::AtomicOp::CompareExchange;
  uint64_t places = ticket % abi::RingSlots * abi::SlotBytes;
  uint64_t data = places + roundUp(units * sizeof(abi::Place), 16);
  uint64_t dataBytes = roundUp(units * unitBytes, 16);
  if (command.slots == 0 || command.slots > abi::RingSlots ||
      command.kind > CommandKind::Atomic || dataBytes > StagingBytes ||
      data - places + dataBytes * (compares ? 2 : 1) >
          command.slots * abi::SlotBytes)
    throw Error(ErrorKind::System, "the command at ticket ", ticket,
                " is malformed");

  auto placeOf = [&](uint64_t unit) {
    abi::Place place = 0;
    std::memcpy(&place, staged(places + unit * sizeof(place)), sizeof(place));
    return place;
  };
  for (uint64_t unit = 0, count = 1; unit < units; unit += count, count = 1) {
    abi::Place place = placeOf(unit);
    if (place == abi::Nowhere)
      continue;
    uint64_t at = data + unit * unitBytes;
    if (!copies) {
      transport->atomic(decode(place), unitBytes, command.op, staged(at),
                        staged(at + dataBytes));
      continue;
    }
    while (unit + count < units &&
           placeOf(unit + count) == place + count * unitBytes)
      ++count;
    transfer(command, decode(place), at, count * unitBytes);
  }
}

void Proxy::transfer(const abi::Command &command, Remote remote, uint64_t at,
                     uint64_t bytes) {
  // In two parts if the run wraps round the end of the staging.
  while (bytes > 0) {
    uint64_t part = std::min(bytes, StagingBytes - at % StagingBytes);
    if (command.kind == CommandKind::Put)
      transport->put(remote, staged(at), part, command.wordBytes != 0);
    else
      transport->get(staged(at), remote, part);
    remote.offset += part;
    at += part;
    bytes -= part;
  }
}

} // namespace symtile
