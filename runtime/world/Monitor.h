//===- Monitor.h - A rank's heartbeat ---------------------------*- C++ -*-===//

#ifndef SYMTILE_RUNTIME_WORLD_MONITOR_H
#define SYMTILE_RUNTIME_WORLD_MONITOR_H

#include "runtime/world/Job.h"

#include <condition_variable>
#include <thread>

namespace symtile {

/// A thread that keeps a rank in its job for as long as this object lives, and
/// calls `tick` every few milliseconds, even while the rank is in a kernel.
class Monitor {
public:
  Monitor(Job &job, int rank, std::function<void()> tick);
  Monitor(const Monitor &) = delete;
  Monitor &operator=(const Monitor &) = delete;
  ~Monitor();

private:
  std::mutex mutex;
  std::condition_variable changed;
  bool stopping = false;
  std::thread thread;
};

} // namespace symtile

#endif // SYMTILE_RUNTIME_WORLD_MONITOR_H
