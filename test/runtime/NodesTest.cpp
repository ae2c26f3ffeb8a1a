//===- NodesTest.cpp - Ranks that meet as if they were processes ----------===//

#include "runtime/link/Secret.h"
#include "runtime/world/RollCall.h"
#include "runtime/world/World.h"
#include "test/runtime/Failures.h"

#include <filesystem>
#include <latch>
#include <sys/resource.h>

using namespace std::chrono_literals;

namespace symtile {

static void onThreads(int count, const std::function<void(int)> &body) {
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int index = 0; index < count; ++index)
    threads.emplace_back(body, index);
}

/// Each rank has a Job of its own, and meets the others over loopback.
static void
onNodes(int size, int perNode,
        const std::function<void(const std::shared_ptr<Job> &, int)> &body) {
  auto none = [](const char *) { return std::optional<std::string>(); };
  std::string id = makeJobId("127.0.0.1", none);
  onThreads(size, [&](int rank) {
    Membership member = joinByHand(rank, size, id, none);
    member.node = concat(rank / perNode);
    body(meet(member, 200s, /*turn=*/1), rank);
  });
}

static std::vector<std::string> gatherRanks(Job &job, int rank, int says) {
  return job.allGather(rank, concat(says), 200s, "a gather");
}

TEST(Nodes, WorldsAllocateAndGather) {
  onNodes(5, 2, [](const std::shared_ptr<Job> &job, int rank) {
    World world(job, rank, {"cpu", {}, 100s, 4096});
    MemoryRef block = world.allocate({"a byte", 1, abi::Uncached, concat(rank)},
                                     /*stream=*/nullptr);
    for (int peer = 0; peer < world.size(); ++peer) {
      auto read = [&] {
        return *reinterpret_cast<char *>(
            world.peerAddress(block->address, peer));
      };
      if (peer / 2 == rank / 2)
        EXPECT_EQ(read(), '0' + peer);
      else
        EXPECT_TRUE(failsWith(ErrorKind::Usage, {"not mapped"}, read));
    }
    for (int round = 0; round < 20; ++round)
      EXPECT_EQ(world.allGather("gather", concat(rank + round))[4],
                concat(4 + round));
    world.close();
    for (Backoff backoff; world.isNeeded();)
      backoff.pause();
    EXPECT_FALSE(job->hasFailed());
  });
}

static void allowManyFiles() {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
}

TEST(Nodes, AllTheRanksOfACrowdedNodeGetItsBoard) {
  constexpr int Size = 512;
  allowManyFiles();
  onNodes(Size, Size, [](const std::shared_ptr<Job> &job, int rank) {
    EXPECT_EQ(gatherRanks(*job, rank, rank).back(), concat(Size - 1));
  });
}

/// More than rank 0 keeps waiting at once.
TEST(Nodes, ManyRanksMeetAndHoldFewSocketsEach) {
  constexpr int Size = 144;
  allowManyFiles();
  onNodes(Size, 8, [](const std::shared_ptr<Job> &job, int rank) {
    std::vector<std::string> ranks = gatherRanks(*job, rank, rank);
    for (int peer = 0; peer < Size; ++peer)
      EXPECT_EQ(ranks[peer], concat(peer));
    // Eight links each way, a listener, a doorbell and the board.
    if (rank == 0)
      EXPECT_LE(std::distance(
                    std::filesystem::directory_iterator("/proc/self/fd"), {}),
                Size * 19 + 32);
    gatherRanks(*job, rank, 0);
  });
}

TEST(Nodes, RanksWithNoLinkInCommonStayInTouchOnceTheRestHaveGone) {
  constexpr int Size = 16, Far = 5;
  std::latch gone(Size);
  onNodes(Size, 1, [&](const std::shared_ptr<Job> &job, int rank) {
    job->join(rank);
    gatherRanks(*job, rank, 0);
    if (rank != 0 && rank != Far) {
      job->leave(rank);
      job->disconnect();
      return gone.count_down();
    }
    gone.arrive_and_wait();
    if (rank == Far)
      job->fail(rank, "the last word");
    auto [smaller, place] = regroup(*job, rank, 100s, /*atLeast=*/2);
    EXPECT_EQ(job->failure()->message, "the last word");
    job->leave(rank);
    EXPECT_EQ(gatherRanks(*smaller, place, rank),
              (std::vector<std::string>{"0", "5"}));
  });
}

TEST(Nodes, ARankThatGoesWithoutLeavingIsLost) {
  std::latch met(4);
  onNodes(4, 1, [&](const std::shared_ptr<Job> &job, int rank) {
    World world(job, rank, {"cpu", {}, 100s, 4096});
    met.arrive_and_wait();
    if (rank == 0)
      return job->disconnect();
    EXPECT_TRUE(failsWith(ErrorKind::Peer, {"rank 0"},
                          [&] { world.allGather("barrier", ""); }));
    auto [smaller, place] = world.shrink(3);
    World next(smaller, place, {"cpu", {}, 100s, 4096});
    EXPECT_EQ(next.allGather("gather", concat(rank)),
              (std::vector<std::string>{"1", "2", "3"}));
  });
}

/// News of its loss takes other ways than its value, and may arrive first.
TEST(Nodes, AllFinishTheGatherThatALostRankFinished) {
  constexpr int Size = 6;
  for (int attempt = 0; attempt < 10; ++attempt) {
    std::array<std::shared_ptr<Job>, Size> jobs;
    onNodes(Size, 1, [&](const std::shared_ptr<Job> &job, int rank) {
      jobs[rank] = job;
      gatherRanks(*job, rank, 0);
      if (rank == 0)
        std::this_thread::sleep_for(5ms);
      EXPECT_NO_THROW(gatherRanks(*job, rank, rank));
      if (rank == 0)
        for (int peer = 1; peer < Size; ++peer)
          jobs[peer]->board->lose(0, "rank 0 died");
    });
  }
}

/// Expects every one of these to be told `words`.
static void expectVerdict(const std::vector<Introduction> &ranks,
                          const char *words, Seconds timeout = 100s) {
  link::Descriptor listener = link::listenAt(link::Address::loopback());
  Meeting meeting = {link::Address::ofSocket(listener.get()),
                     link::randomBytes(link::KeyBytes), "1", timeout,
                     [] { return std::nullopt; }};
  onThreads(std::ssize(ranks), [&](int at) {
    EXPECT_TRUE(failsWith(ErrorKind::Peer, {words}, [&] {
      at ? answerRoll(meeting, ranks[at])
         : callRoll(meeting, listener, ranks[at]);
    }));
  });
}

TEST(RollCall, AllHearWhichRankHasAnotherVersion) {
  expectVerdict({{0, 3, "1.0"}, {1, 3, "1.0"}, {2, 3, "1.1"}},
                "symtile's version: rank 0 has 1.0, but rank 2 has 1.1");
}

TEST(RollCall, AllHearOfARankThatCameTwice) {
  expectVerdict({{0, 3, "1"}, {1, 3, "1"}, {1, 3, "1"}},
                "two processes say that they are rank 1");
}

TEST(RollCall, AllHearWhichRanksNeverCame) {
  expectVerdict({{0, 4, "1"}, {2, 4, "1"}}, "missing: ranks 1, 3;", 2s);
}

TEST(RollCall, AllHearOfARankThatNamesNoNode) {
  expectVerdict(
      {{0, 2, "1"}, {.rank = 1, .size = 2, .version = "1", .node = "b"}},
      "rank 0 does not name its node");
}

} // namespace symtile
