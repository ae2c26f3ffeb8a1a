//===- WorldTest.cpp - Ranks as threads, with no Python -------------------===//

#include "runtime/world/World.h"
#include "test/runtime/Failures.h"

#include <latch>

namespace symtile {

static void runRanks(int size, const std::function<void(World &)> &body,
                     Seconds timeout = Seconds(30)) {
  auto job = std::make_shared<Job>(size, /*threads=*/true);
  std::vector<std::jthread> threads;
  threads.reserve(size);
  for (int rank = 0; rank < size; ++rank)
    threads.emplace_back([&, rank] {
      World world(job, rank, {"cpu", {}, timeout, 4096});
      body(world);
      world.close();
    });
}

static MemoryRef allocate(World &world, uint64_t bytes,
                          const std::string &element = "") {
  return world.allocate(
      {concat(bytes, " bytes"), bytes, abi::Uncached, element}, nullptr);
}

TEST(World, GathersValuesOfAnyLength) {
  runRanks(3, [](World &world) {
    auto valueOf = [](int rank) {
      return std::string(rank * 50000, 'a' + rank);
    };
    for (int round = 0; round < 20; ++round)
      EXPECT_TRUE(world.allGather("gather", valueOf(world.rank())) ==
                  (std::vector{valueOf(0), valueOf(1), valueOf(2)}));
  });
}

TEST(World, ABlockIsReusedOnlyOnceAllRanksHaveDroppedIt) {
  runRanks(2, [](World &world) {
    MemoryRef whole = allocate(world, 4096, "x");
    if (world.rank() == 0)
      whole.reset();
    EXPECT_TRUE(failsWith(ErrorKind::OutOfMemory, {"heap_bytes"},
                          [&] { allocate(world, 1); }));
    whole.reset();
    whole = allocate(world, 4096, {"\0", 1});
    EXPECT_EQ(std::string(whole->as<char>(), 4096), std::string(4096, 0));
  });
}

TEST(World, DisagreementShowsBothSidesAndLeavesTheWorldUsable) {
  runRanks(2, [](World &world) {
    EXPECT_TRUE(failsWith(ErrorKind::Peer, {"8 bytes", "6 bytes"},
                          [&] { allocate(world, world.rank() ? 6 : 8); }));
    EXPECT_EQ(std::string(allocate(world, 6, "ab")->as<char>(), 6), "ababab");
  });
}

TEST(World, ALateRankIsNamed) {
  std::latch told(3);
  runRanks(
      3,
      [&](World &world) {
        if (world.rank() != 1)
          EXPECT_TRUE(failsWith(ErrorKind::Peer,
                                {"missing: rank", "number 1", "`timeout`"},
                                [&] { world.allGather("barrier", ""); }));
        told.arrive_and_wait();
      },
      Seconds(0.1));
}

TEST(World, ARankThatLeftIsNamed) {
  runRanks(2, [](World &world) {
    if (world.rank() == 0)
      EXPECT_TRUE(failsWith(ErrorKind::Peer, {"rank 1 left"},
                            [&] { world.allGather("barrier", ""); }));
  });
}

TEST(World, TheFirstFailureReachesEveryRank) {
  runRanks(3, [](World &world) {
    if (world.rank() == 2) {
      world.fail("rank 2 gave up");
      world.fail("rank 2 said more");
    }
    EXPECT_TRUE(failsWith(ErrorKind::Peer, {"rank 2 gave up"},
                          [&] { world.allGather("barrier", ""); }));
  });
}

} // namespace symtile
