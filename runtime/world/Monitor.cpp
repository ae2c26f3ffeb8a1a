//===- Monitor.cpp - A rank's heartbeat -----------------------------------===//

#include "runtime/world/Monitor.h"

#include <future>

using namespace std::chrono_literals;

namespace symtile {

Monitor::Monitor(Job &job, int rank, std::function<void()> tick) {
  std::promise<void> joining;
  std::future<void> joined = joining.get_future();
  thread = std::thread([this, &job, rank, tick = std::move(tick),
                        joining = std::move(joining)]() mutable {
    try {
      job.join(rank);
    } catch (...) {
      joining.set_exception(std::current_exception());
      return;
    }
    joining.set_value();
    std::unique_lock lock(mutex);
    while (!changed.wait_for(lock, 25ms, [&] { return stopping; }))
      tick();
    job.leave(rank);
  });
  try {
    joined.get();
  } catch (...) {
    thread.join();
    throw;
  }
}

Monitor::~Monitor() {
  {
    std::scoped_lock lock(mutex);
    stopping = true;
  }
  changed.notify_one();
  thread.join();
}

} // namespace symtile
