//===- TurnstileTest.cpp - Ranks that share a GPU -------------------------===//

#include "runtime/world/Turnstile.h"
#include "runtime/driver/Drivers.h"

#include <gtest/gtest.h>

#include <future>

namespace symtile {

using namespace std::chrono_literals;

namespace {

class TurnstileTest : public testing::Test {
protected:
  void seat(Seconds timeout) {
    for (int rank : {0, 1})
      turnstile.sit(rank, openDevice("cpu", 0), nullptr, timeout,
                    [this] { return failed.load(); });
  }

  /// Whether `wait` is still waiting when `release` is called.
  static bool isHeldUntil(const std::function<void()> &wait,
                          const std::function<void()> &release) {
    std::future<void> waiting = std::async(std::launch::async, wait);
    bool held = waiting.wait_for(30ms) == std::future_status::timeout;
    release();
    waiting.get();
    return held;
  }

  Turnstile turnstile{2};
  std::atomic<bool> failed = false;
  std::function<void()> launch = [this] { turnstile.beforeWaitingLaunch(0); };
};

} // namespace

TEST_F(TurnstileTest, ALaunchWaitsForThePeerToBeReady) {
  seat(600s);
  EXPECT_TRUE(isHeldUntil(launch, [&] { turnstile.beforeWaitingLaunch(1); }));
  EXPECT_TRUE(isHeldUntil(launch, [&] { turnstile.enterCollective(1); }));
}

TEST_F(TurnstileTest, ALoadWaitsForThePeerToHaveLaunched) {
  seat(600s);
  isHeldUntil(launch, [&] { turnstile.beforeWaitingLaunch(1); });
  turnstile.afterWaitingLaunch(0);
  EXPECT_TRUE(isHeldUntil([&] { turnstile.beforeLoad(0); },
                          [&] { turnstile.afterWaitingLaunch(1); }));
}

TEST_F(TurnstileTest, FailureAndLeavingEndTheWait) {
  seat(600s);
  EXPECT_TRUE(isHeldUntil(launch, [&] { failed = true; }));
  failed = false;
  EXPECT_TRUE(isHeldUntil(launch, [&] { turnstile.leave(1); }));
}

} // namespace symtile
