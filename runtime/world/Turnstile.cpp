//===- Turnstile.cpp - Keeps ranks that share a GPU in step ---------------===//

#include "runtime/world/Turnstile.h"

#include <algorithm>

namespace symtile {

static constexpr unsigned CollectiveShift = 36;
static constexpr uint64_t Beyond = UINT64_MAX;

void Turnstile::sit(int rank, Device &device, Stream stream, Seconds timeout,
                    std::function<bool()> failed) {
  Seat &seat = seats[rank];
  seat.stream = stream;
  seat.timeout = timeout;
  seat.failed = std::move(failed);
  seat.stalledAt.assign(seats.size(), Beyond);
  seat.device = &device;
}

void Turnstile::leave(int rank) {
  seats[rank].ready = Beyond;
  seats[rank].launched = Beyond;
  seats[rank].device = nullptr;
}

void Turnstile::enterCollective(int rank) {
  Seat &seat = seats[rank];
  Position next = ((seat.ready >> CollectiveShift) + 1) << CollectiveShift;
  seat.ready = next;
  seat.launched = next;
}

void Turnstile::setCompiling(int rank, bool compiling) {
  seats[rank].compiling = compiling;
}

void Turnstile::awaitPeers(int rank, std::atomic<Position> Seat::*progress) {
  Seat &self = seats[rank];
  Seconds patience = std::min(self.timeout / 4, Seconds(5));
  Seconds deadline = patience;
  Backoff backoff;
  for (size_t index = 0; index < seats.size(); ++index) {
    Seat &peer = seats[index];
    while (&peer != &self && peer.device == self.device && !self.failed()) {
      Position at = peer.*progress;
      if (at >= self.ready)
        break;
      if (peer.compiling)
        deadline = std::min(backoff.elapsed() + patience, self.timeout);
      else if (at == self.stalledAt[index])
        break;
      if (backoff.elapsed() > deadline) {
        self.stalledAt[index] = at;
        break;
      }
      backoff.pause();
    }
  }
}

void Turnstile::beforeWaitingLaunch(int rank) {
  ++seats[rank].ready;
  awaitPeers(rank, &Seat::ready);
}

void Turnstile::afterWaitingLaunch(int rank) {
  seats[rank].launched = seats[rank].ready.load();
}

void Turnstile::beforeLoad(int rank) { awaitPeers(rank, &Seat::launched); }

std::unique_lock<std::mutex> Turnstile::lockIdle(int rank) {
  Device *device = seats[rank].device;
  auto isBusy = [&](const Seat &seat) {
    return seat.device == device && !device->captureId(seat.stream) &&
           !device->isIdle(seat.stream);
  };
  for (Backoff backoff;; backoff.pause()) {
    std::unique_lock lock(gate);
    if (std::ranges::none_of(seats, isBusy) ||
        backoff.elapsed() > seats[rank].timeout)
      return lock;
  }
}

} // namespace symtile
