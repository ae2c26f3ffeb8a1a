//===- CpuKernelTest.cpp - Fibers, barriers and residency -----------------===//

#include "runtime/driver/CpuKernel.h"
#include "runtime/Waiting.h"
#include "runtime/driver/CpuBlock.h"
#include "runtime/driver/Drivers.h"
#include "test/runtime/Failures.h"

#include <atomic>

namespace symtile {

static const abi::CpuHost &host = CpuBlock::host;

/// Runs `body` as every thread of a kernel.
static void run(const CodeObject &code, Grid grid,
                const std::function<void(const abi::CpuThread &)> &body,
                uint32_t *abort = nullptr) {
  CpuKernel kernel(code, [](const void *parameters) {
    (**static_cast<decltype(&body) const *>(parameters))(*host.self());
  });
  Parameters parameters;
  parameters.add(reinterpret_cast<uint64_t>(&body));
  kernel.launch({.grid = grid, .parameters = parameters, .abort = abort});
}

static CodeObject shaped(uint32_t threads, uint32_t waveSize,
                         bool waits = false) {
  return {"kernel", "", threads, waveSize, /*sharedBytes=*/4096, false, waits};
}

TEST(CpuKernel, EveryThreadOfEveryBlockRunsOnce) {
  std::vector<std::atomic<int>> runs(70 * 3 * 5 * 2);
  run(shaped(2, 1), {70, 3, 5}, [&](const abi::CpuThread &self) {
    ++runs[((self.block[2] * self.grid[1] + self.block[1]) * self.grid[0] +
            self.block[0]) *
               self.threads +
           self.thread];
  });
  EXPECT_EQ(std::count(runs.begin(), runs.end(), 1), std::ssize(runs));
}

TEST(CpuKernel, BarriersOrderSharedMemory) {
  std::atomic<int> wrong = 0;
  run(shaped(1024, 64), {2, 1, 1}, [&](const abi::CpuThread &self) {
    auto *shared = static_cast<uint32_t *>(self.shared);
    wrong += reinterpret_cast<uint64_t>(shared) % 64 != 0;
    for (uint32_t round = 0; round < 3; ++round) {
      shared[self.thread] = self.thread + round + self.block[0];
      host.syncBlock(0);
      uint32_t other = 1023 - self.thread;
      wrong += shared[other] != other + round + self.block[0];
      host.syncBlock(0);
    }
  });
  EXPECT_EQ(wrong, 0);
}

TEST(CpuKernel, VotesLastOneBarrier) {
  std::atomic<int> wrong = 0;
  for (uint32_t threads : {1, 8})
    run(shaped(threads, 1), {1, 1, 1}, [&](const abi::CpuThread &self) {
      wrong += host.syncBlock(self.thread == threads - 1 ? 6 : 0) != 1;
      wrong += host.syncBlock(0) != 0;
    });
  EXPECT_EQ(wrong, 0);
}

TEST(CpuKernel, WavesSynchroniseApart) {
  std::atomic<int> wrong = 0;
  run(shaped(96, 32), {1, 1, 1}, [&](const abi::CpuThread &self) {
    for (uint32_t round = 0; round <= self.thread / 32; ++round) {
      self.exchange[self.thread] = self.thread * 10 + round;
      host.syncWave();
      wrong += self.exchange[self.thread ^ 1] != (self.thread ^ 1) * 10 + round;
      host.syncWave();
    }
  });
  EXPECT_EQ(wrong, 0);
}

TEST(CpuKernel, ThreadsThatReturnedDoNotHoldABarrier) {
  std::atomic<int> passed = 0;
  run(shaped(64, 32), {1, 1, 1}, [&](const abi::CpuThread &self) {
    if (self.thread % 2)
      return;
    host.syncWave();
    host.syncBlock(0);
    ++passed;
  });
  EXPECT_EQ(passed, 32);
}

TEST(CpuKernel, MismatchedBarriersAreAnErrorAndNoHang) {
  EXPECT_TRUE(failsWith(ErrorKind::System, {"different barriers"}, [] {
    run(shaped(32, 32), {1, 1, 1}, [](const abi::CpuThread &self) {
      if (self.thread == 0)
        host.syncWave();
      else
        host.syncBlock(0);
    });
  }));
}

TEST(CpuKernel, BlocksThatWaitForEachOtherAreAllResident) {
  std::atomic<uint32_t> arrived = 0;
  std::atomic<uint32_t> passed = 0;
  run(shaped(2, 1, /*waits=*/true), {300, 1, 1},
      [&](const abi::CpuThread &self) {
        if (self.thread == 0)
          for (++arrived; arrived < 300;)
            host.pause();
        host.syncBlock(0);
        passed += arrived == 300;
      });
  EXPECT_EQ(passed, 600U);
}

TEST(CpuKernel, AnInterruptEndsAWaitAndLeavesTheDeviceUsable) {
  setInterruptCheck([] { throw Error(ErrorKind::Check, "interrupted"); });
  uint32_t abort = 0;
  EXPECT_TRUE(failsWith(ErrorKind::Check, {"interrupted"}, [&] {
    run(
        shaped(4, 1, /*waits=*/true), {4, 1, 1},
        [](const abi::CpuThread &) {
          while (true)
            host.pause();
        },
        &abort);
  }));
  setInterruptCheck(nullptr);
  EXPECT_EQ(abort, 1U);
  std::atomic<int> runs = 0;
  run(shaped(4, 1), {4, 1, 1}, [&](const abi::CpuThread &) { ++runs; });
  EXPECT_EQ(runs, 16);
}

TEST(CpuKernel, BadCodeObjectsAreRefused) {
  Device &cpu = openDevice("cpu", 0);
  EXPECT_TRUE(failsWith(ErrorKind::Usage, {"not a CPU code object"},
                        [&] { cpu.load({"kernel", ".version 8.0"}); }));
  EXPECT_TRUE(failsWith(ErrorKind::Usage, {"2048", "num_warps"}, [] {
    run(shaped(2048, 64), {1, 1, 1}, [](const abi::CpuThread &) {});
  }));
}

} // namespace symtile
