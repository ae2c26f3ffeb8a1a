//===- Waiting.cpp - Host waits that can be interrupted -------------------===//

#include "runtime/Waiting.h"

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <ctime>
#include <thread>

using namespace std::chrono_literals;

namespace symtile {

static std::atomic<void (*)()> interruptCheck;

void setInterruptCheck(void (*check)()) { interruptCheck = check; }

void pollInterrupt() {
  // The coarse clock is cheap enough to read between any two blocks.
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  int64_t milliseconds = now.tv_sec * 1000 + now.tv_nsec / 1000000;
  thread_local int64_t due = 0;
  if (milliseconds < due)
    return;
  due = milliseconds + 50;
  if (auto *check = interruptCheck.load())
    check();
}

void Backoff::pause() {
  pollInterrupt();
  Seconds waited = elapsed();
  if (waited < 300us)
    std::this_thread::yield();
  else
    std::this_thread::sleep_for(std::min<Seconds>(waited / 32, 1ms));
}

} // namespace symtile
