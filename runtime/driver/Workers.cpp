//===- Workers.cpp - Host threads that help with a launch -----------------===//

#include "runtime/driver/Workers.h"

#include <condition_variable>
#include <memory>
#include <mutex>
#include <sched.h>
#include <thread>
#include <unistd.h>
#include <vector>

namespace symtile {
namespace {

class Helpers {
public:
  Helpers() = default;
  Helpers(const Helpers &) = delete;
  Helpers &operator=(const Helpers &) = delete;

  ~Helpers() {
    {
      std::scoped_lock lock(mutex);
      stopping = true;
    }
    offered.notify_all();
    for (std::thread &thread : threads)
      thread.join();
  }

  void run(uint32_t count, bool everyOne,
           const std::function<void(uint32_t)> &job) {
    while (threads.size() + 1 < count)
      threads.emplace_back([this] { serve(); });
    std::unique_lock lock(mutex);
    work = &job;
    unclaimed = count - 1;
    lock.unlock();
    offered.notify_all();
    job(0);
    lock.lock();
    if (!everyOne)
      unclaimed = 0;
    finished.wait(lock, [&] { return unclaimed == 0 && busy == 0; });
  }

  const pid_t process = getpid();

private:
  void serve() {
    std::unique_lock lock(mutex);
    while (true) {
      offered.wait(lock, [&] { return stopping || unclaimed > 0; });
      if (stopping)
        return;
      uint32_t index = unclaimed--;
      ++busy;
      lock.unlock();
      (*work)(index);
      lock.lock();
      if (--busy == 0)
        finished.notify_one();
    }
  }

  std::vector<std::thread> threads;
  std::mutex mutex;
  std::condition_variable offered;
  std::condition_variable finished;
  const std::function<void(uint32_t)> *work = nullptr;
  uint32_t unclaimed = 0;
  uint32_t busy = 0;
  bool stopping = false;
};

/// A forked child has the object but not its threads, so it cannot join them.
struct DeleteUnlessForked {
  void operator()(Helpers *helpers) const {
    if (helpers->process == getpid())
      delete helpers;
  }
};

} // namespace

uint32_t countCores() {
  static const uint32_t cores = []() -> uint32_t {
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof(allowed), &allowed) == 0)
      return CPU_COUNT(&allowed);
    return std::max(1U, std::thread::hardware_concurrency());
  }();
  return cores;
}

void runOnWorkers(uint32_t count, bool everyOne,
                  const std::function<void(uint32_t)> &work) {
  if (count <= 1) {
    work(0);
    return;
  }
  thread_local std::unique_ptr<Helpers, DeleteUnlessForked> helpers;
  if (!helpers || helpers->process != getpid())
    helpers.reset(new Helpers);
  helpers->run(count, everyOne, work);
}

} // namespace symtile
