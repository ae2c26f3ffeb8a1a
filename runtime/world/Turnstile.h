//===- Turnstile.h - Keeps ranks that share a GPU in step -------*- C++ -*-===//
//
// Loading code, ours or a framework's, waits for every kernel on the GPU. If a
// kernel is itself waiting for the rank that loads, neither ends. So a rank
// holds back its n-th waiting kernel until the ranks beside it are ready to
// launch theirs, and loads only once they have launched all that it has.
//
// Ranks need not launch alike, so this is a courtesy with limited patience, and
// never an error.
//
//===----------------------------------------------------------------------===//

#ifndef SYMTILE_RUNTIME_WORLD_TURNSTILE_H
#define SYMTILE_RUNTIME_WORLD_TURNSTILE_H

#include "runtime/Waiting.h"
#include "runtime/driver/Device.h"

#include <atomic>

namespace symtile {

class Turnstile {
public:
  explicit Turnstile(int size) : seats(size) {}

  /// `failed` says whether the world has, which ends every wait here.
  void sit(int rank, Device &device, Stream stream, Seconds timeout,
           std::function<bool()> failed);
  void leave(int rank);

  /// All ranks are level at a host collective, however they got there.
  void enterCollective(int rank);
  /// Peers are patient with a rank for as long as it says that it compiles.
  void setCompiling(int rank, bool compiling);

  void beforeWaitingLaunch(int rank);
  void afterWaitingLaunch(int rank);
  void beforeLoad(int rank);

  /// A kernel that needs the proxy ends only if the proxy can launch, which a
  /// load may prevent. In such worlds launches hold `lockLaunches`, and loads
  /// `lockIdle`, which also waits until the device's ranks run nothing.
  std::unique_lock<std::mutex> lockLaunches() { return std::unique_lock(gate); }
  std::unique_lock<std::mutex> lockIdle(int rank);

private:
  /// Host collectives entered, then waiting kernels since the last of them.
  using Position = uint64_t;

  struct alignas(64) Seat {
    std::atomic<Device *> device;
    std::atomic<Position> ready;
    std::atomic<Position> launched;
    std::atomic<bool> compiling;
    Stream stream;
    Seconds timeout;
    std::function<bool()> failed;
    /// Where each peer stood when this rank last ran out of patience with it.
    std::vector<Position> stalledAt;
  };

  void awaitPeers(int rank, std::atomic<Position> Seat::*progress);

  std::vector<Seat> seats;
  std::mutex gate;
};

} // namespace symtile

#endif // SYMTILE_RUNTIME_WORLD_TURNSTILE_H
