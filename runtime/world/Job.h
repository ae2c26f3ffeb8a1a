//===- Job.h - The host-side link between a world's ranks -------*- C++ -*-===//

#ifndef SYMTILE_RUNTIME_WORLD_JOB_H
#define SYMTILE_RUNTIME_WORLD_JOB_H

#include "runtime/Memory.h"
#include "runtime/Waiting.h"
#include "runtime/device/Abi.h"
#include "runtime/world/Turnstile.h"

#include <optional>
#include <string>
#include <vector>

namespace symtile {

/// A board in shared memory, on which the ranks of one machine exchange small
/// values and post the first failure. No rank serves it, so any may leave or
/// die. Ranks that are threads share one Job object; each process has its own.
class Job {
public:
  struct Failure {
    int rank;
    std::string message;
  };

  Job(int size, bool threads);
  /// Opens the job whose `descriptor()` another process has passed on.
  explicit Job(int descriptor);

  int size() const;
  bool hasThreads() const { return threads; }
  int descriptor() const { return file.descriptor(); }

  /// The rank counts as alive from `join` to `leave`, and as dead if the thread
  /// that must make both calls ends in between.
  void join(int rank);
  void leave(int rank);
  bool hasLeft(int rank) const;
  /// Fails the job if a rank has died.
  void noticeDeaths();
  /// Whether every rank has left, or the job has failed.
  bool isOver();

  /// Only the first failure is kept.
  void fail(int rank, const std::string &message);
  bool hasFailed() const;
  std::optional<Failure> failure() const;

  /// Every rank's `value`. Throws if the job fails first, and fails it if a
  /// rank has left or is late. `what` names the operation in those errors.
  std::vector<std::string> allGather(int rank, const std::string &value,
                                     Seconds timeout, const std::string &what);

  /// One arena for each rank, side by side, in memory that all processes share.
  MemoryRef mapHostArenas(abi::Arena arena, uint64_t bytesEach);

  /// Only meaningful among threads.
  Turnstile &turnstile() { return sharedTurnstile; }
  void offerArena(int rank, const MemoryRef &arena);
  MemoryRef offeredArena(int rank);

private:
  struct Header;
  struct Seat;

  static uint64_t boardBytes(int size);
  Header &header() const;
  Seat &seat(int rank) const;
  void wake();
  void awaitRound(int rank, uint64_t round, Seconds timeout,
                  const std::string &what);

  MemoryFile file;
  MemoryRef board;
  bool threads;
  Turnstile sharedTurnstile;
  std::mutex offersMutex;
  std::vector<std::weak_ptr<Memory>> offers;
};

/// What a rank is told once another has failed.
std::string describeFailure(const Job::Failure &failure);

/// Ends the message of every timeout.
inline constexpr const char *TimeoutAdvice =
    "; if the job is only slow, raise the `timeout` setting";

} // namespace symtile

#endif // SYMTILE_RUNTIME_WORLD_JOB_H
