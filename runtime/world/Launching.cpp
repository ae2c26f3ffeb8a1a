//===- Launching.cpp - Loading and launching a world's kernels ------------===//

#include "runtime/world/World.h"

namespace symtile {

std::shared_ptr<void> World::announceCompiling() {
  if (checker) {
    checker->noteCompiling(true);
    return {this, [this](void *) {
              if (checker)
                checker->noteCompiling(false);
            }};
  }
  if (!turnstile)
    return nullptr;
  turnstile->setCompiling(rank(), true);
  return {this, [this](void *) { turnstile->setCompiling(rank(), false); }};
}

std::unique_lock<std::mutex> World::makeWayForLoad() {
  std::unique_lock<std::mutex> idle;
  if (turnstile) {
    turnstile->beforeLoad(rank());
    if (usesProxy())
      idle = turnstile->lockIdle(rank());
  } else if (usesProxy()) {
    waitForLaunches();
  }
  return idle;
}

const Kernel &World::load(const CodeObject &code) {
  if (!code.stateGlobal.empty() && !code.boundState) {
    CodeObject mine = code;
    mine.boundState = stateAddress();
    const Kernel &kernel = load(mine);
    if (!bindModule(kernel.module, code.stateGlobal))
      throw Error(ErrorKind::Usage, code.name, " has no global ",
                  code.stateGlobal);
    return kernel;
  }
  if (const Kernel *kernel = device.findLoaded(code))
    return *kernel;
  std::unique_lock<std::mutex> idle = makeWayForLoad();
  return device.load(code);
}

bool World::bindModule(void *module, const std::string &global) {
  requireOpen();
  return binding.bind(module, global);
}

uint64_t World::nextTicket() {
  uint64_t next = 0;
  copyNow(reinterpret_cast<uint64_t>(&next),
          stateAddress() + offsetof(abi::State, nextTicket), sizeof(next),
          stream());
  return next;
}

/// The end of a kernel implies a quiet, which other compilers do not add.
void World::finishLaunches() {
  if (!ring || !binding.isUsed())
    return;
  uint64_t posted = nextTicket();
  std::atomic_ref completed(ring->as<abi::Ring>()->completed);
  for (Backoff backoff;
       completed < posted && !job->hasFailed() && !reports.fault();
       backoff.pause())
    if (backoff.elapsed() > timeout)
      fail(concat(name(), " timed out waiting for its command ring",
                  aboutProxy()));
}

void World::submit(const Kernel &kernel, const Launch &launch) {
  requireOpen();
  if (checker)
    return submitChecked(kernel, launch);
  if (!turnstile) {
    try {
      kernel.launch(launch);
    } catch (...) {
      if (*launch.abort)
        fail(concat(name(), " was stopped in ", kernel.code.name));
      throw;
    }
    return;
  }
  bool spins = kernel.code.waits && !device.captureId(launch.stream);
  if (spins) {
    TracedSpan span(tracer.get(), Tracer::Turn, "waiting for peers to launch");
    turnstile->beforeWaitingLaunch(rank());
  }
  std::unique_lock<std::mutex> gate;
  if (usesProxy())
    gate = turnstile->lockLaunches();
  kernel.launch(launch);
  if (spins)
    turnstile->afterWaitingLaunch(rank());
}

//===----------------------------------------------------------------------===//
// Hooks for tests
//===----------------------------------------------------------------------===//

void World::presetTickets(uint64_t ticket) {
  if (!ring)
    throw Error(ErrorKind::Usage, "this world has no command ring");
  synchronize(stream());
  proxy->presetTickets(ticket);
  state->nextTicket = ticket;
  upload(offsetof(abi::State, nextTicket), sizeof(ticket));
}

void World::presetBarrierEpoch(uint64_t epoch) {
  synchronize(stream());
  setUp("");
  state->barrierEpoch = epoch;
  upload(offsetof(abi::State, barrierEpoch), sizeof(epoch));
  fillNow(state->barrierSignals, abi::ReservedBytes,
          {reinterpret_cast<const char *>(&epoch), sizeof(epoch)}, stream());
  setUp("");
}

uint64_t World::outstandingTickets() {
  if (!ring)
    return 0;
  return nextTicket() -
         std::atomic_ref(ring->as<abi::Ring>()->completed).load();
}

} // namespace symtile
