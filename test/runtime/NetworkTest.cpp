//===- NetworkTest.cpp - The proxy's transport over a network -------------===//

#include "runtime/proxy/Proxy.h"
#include "test/runtime/Failures.h"
#include "test/runtime/NetworkFixture.h"

namespace symtile {

using abi::AtomicOp;

static std::vector<std::string> networks() {
  std::vector<std::string> names = {
      "mock",        "mock_striped", "mock_striped_slow_home",
      "mock_staged", "tcp",          "tcp_staged"};
  if (net::Survey().whyUnusable().empty())
    names.insert(names.end(), {"rdma", "rdma_striped", "rdma_staged"});
  return names;
}

INSTANTIATE_TEST_SUITE_P(, NetworkTest, testing::ValuesIn(networks()),
                         [](const auto &each) { return each.param; });

TEST_P(NetworkTest, CopiesOfAnySizeAndAlignmentGoThereAndBack) {
  start();
  for (uint64_t bytes : {1, 7, 100, 2049, 4080, 40'001, 300'000}) {
    std::string data[] = {noise(bytes), noise(bytes)};
    for (int peer : {1, 2})
      put(place(Data + 3, peer), data[peer - 1]);
    finish();
    for (int peer : {1, 2}) {
      ASSERT_TRUE(holds(Data + 2, '\0' + data[peer - 1] + '\0', peer));
      uint8_t *back = stage(std::string(bytes, 0));
      sender().get(back, place(Data + 3, peer), bytes);
      finish();
      ASSERT_TRUE(std::string(back, back + bytes) == data[peer - 1]);
    }
  }
}

TEST_P(NetworkTest, AtomicsReturnTheOldValue) {
  start();
  word(Data) = 0x1111'1111'0000'0005;
  Remote low = place(Data);
  auto *added = update<uint32_t>(low, AtomicOp::Add, 2, true);
  auto *missed = update<uint32_t>(low, AtomicOp::CompareExchange, 1, true, 5);
  auto *hit = update<uint32_t>(low, AtomicOp::CompareExchange, 9, true, 7);
  auto *half = update<uint16_t>(place(Data + 6), AtomicOp::Xor, 0x0101, true);
  finish();
  EXPECT_EQ(std::tuple(*added, *missed, *hit, *half),
            std::tuple(5U, 7U, 7U, 0x1111));
  EXPECT_EQ(word(Data), 0x1010'1111'0000'0009U);
}

TEST_P(NetworkTest, FarMoreThanTheQueuesHoldIsTakenInOneBatch) {
  start();
  constexpr uint64_t Count = 1500;
  std::string data = noise(Count * 24);
  for (uint64_t at = 0; at < Count; ++at) {
    put(place(Data + at * 24), data.substr(at * 24, 24));
    update<uint64_t>(place(Flag), AtomicOp::Add, 1);
  }
  finish();
  EXPECT_TRUE(holds(Data, data));
  EXPECT_EQ(word(Flag), Count);
}

TEST_P(NetworkTest, MoreOfTheHeapAndTheCachedArenaAreExposedLater) {
  start();
  MemoryRef cached[Ranks];
  together([&](int rank) {
    NetworkTransport &transport = *ranks[rank].transport;
    if (!transport.exposes(abi::Uncached, 3 << 20))
      transport.expose(abi::Uncached, ranks[rank].heap, 3 << 20);
    cached[rank] = device.allocateArena(HeapBytes, abi::Cached);
    transport.expose(abi::Cached, cached[rank], 1 << 20);
  });
  std::string data = noise(10'000);
  put(place(HugePageBytes - 5000), data);
  put({1, abi::Cached, Data}, data);
  finish();
  EXPECT_TRUE(holds(HugePageBytes - 5000, data));
  EXPECT_TRUE(std::string(cached[1]->as<char>() + Data, 10'000) == data);
  if (is("mock") && !is("staged"))
    EXPECT_EQ(mock.sends, 0);
}

TEST_P(NetworkTest, APlaceOutsideTheHeapIsRefusedByTheSender) {
  start();
  EXPECT_TRUE(failsWith(ErrorKind::Usage, {"outside the symmetric heap"},
                        [&] { put(place(HeapBytes - 4), "12345678"); }));
  EXPECT_TRUE(failsWith(ErrorKind::Usage, {"outside the symmetric heap"},
                        [&] { put({1, abi::Cached, 0}, "1"); }));
  EXPECT_TRUE(failsWith(ErrorKind::Usage, {"misaligned"},
                        [&] { update<uint64_t>(place(4), AtomicOp::Add, 1); }));
}

TEST_P(NetworkTest, ADeadPeerIsNamedOnlyOnceItIsNeeded) {
  timeout = Seconds(4);
  start();
  ranks[2].transport.reset();
  update<uint64_t>(place(Flag), AtomicOp::Add, 1);
  finish();
  put(place(Data, 2), "lost");
  EXPECT_TRUE(failsWith(ErrorKind::Peer, {"rank 2"}, [&] { finish(); }));
}

TEST_P(NetworkTest, AStoppedPeerIsNamed) {
  timeout = Seconds(0.2);
  start();
  stopped = &ranks[1];
  update<uint64_t>(place(Flag), AtomicOp::Add, 1);
  EXPECT_TRUE(failsWith(ErrorKind::Peer, {"rank 1"}, [&] { finish(); }));
}

TEST_P(NetworkTest, ProxiesAndAKernelAddToOneWord) {
  start();
  constexpr uint64_t Count = 3000;
  std::vector<std::unique_ptr<Proxy>> proxies;
  for (Rank &rank : ranks)
    proxies.push_back(std::make_unique<Proxy>(
        *rank.ring->as<abi::Ring>(), std::move(rank.transport),
        [](const std::string &why) { ADD_FAILURE() << why; }));
  together([&](int rank) {
    abi::Ring &ring = *ranks[rank].ring->as<abi::Ring>();
    for (uint64_t ticket = 0; ticket < Count; ++ticket) {
      if (rank == 1) {
        ++std::atomic_ref(word(Flag));
        continue;
      }
      uint64_t staging[] = {uint64_t(1) << abi::PlacePeerShift | Flag, 0, 1};
      std::memcpy(&ring.staging[ticket * abi::SlotBytes], staging, 24);
      abi::Command &command = ring.commands[ticket];
      command.kind = abi::CommandKind::Signal;
      command.op = AtomicOp::Add;
      command.slots = command.units = 1;
      command.unitBytes = 8;
      std::atomic_ref(command.posted) = ticket + 1;
    }
    for (Backoff backoff; rank != 1 && backoff.elapsed() < timeout &&
                          std::atomic_ref(ring.completed) < Count;)
      backoff.pause();
  });
  EXPECT_EQ(std::atomic_ref(word(Flag)), Ranks * Count);
}

TEST_F(NetworkFixture, LargePutsAreSharedAmongTheNics) {
  mock.devices = {"mock0", "mock1"};
  join([](NetworkMember &) {});
  put(place(Data), noise(1 << 20));
  finish();
  for (const std::string &name : mock.devices)
    EXPECT_NEAR(mock.bytesBy[name], 1 << 19, 16);
}

TEST_F(NetworkFixture, ASetIsAWriteButFlaggedWordsAreNot) {
  join([](NetworkMember &) {});
  update<uint64_t>(place(Flag), AtomicOp::Exchange, 1);
  finish();
  EXPECT_EQ(mock.sends, 0);
  mock.bytesBy.clear();
  std::string words = noise(16'000);
  put(place(Data), words, /*wholeWords=*/true);
  finish([&] {
    for (uint64_t at = Data; at < Data + words.size(); at += 16)
      if ((word(at) == 0) != (word(at + 8) == 0))
        return false;
    return true;
  });
  EXPECT_TRUE(holds(Data, words) && mock.bytesBy.empty());
}

TEST_F(NetworkFixture, EachPeerPinsAsMuchAsTheManualSays) {
  join([](NetworkMember &) {});
  uint64_t own = sizeof(abi::Ring::staging) + HugePageBytes + 4096;
  EXPECT_EQ(mock.lockedBytes / Ranks, own + (Ranks - 1) * (64 << 10));
}

TEST_F(NetworkFixture, ACutLinkIsNamed) {
  join([](NetworkMember &) {});
  mock.isCut = true;
  put(place(Data), "lost");
  EXPECT_TRUE(
      failsWith(ErrorKind::Peer, {"rank 1", "mock0:1"}, [&] { finish(); }));
}

TEST_F(NetworkFixture, AHeapThatCannotBeRegisteredIsStaged) {
  testing::internal::CaptureStderr();
  join([&](NetworkMember &member) {
    if (member.rank == 1) {
      mock.gpuStart = member.heap->address;
      mock.gpuEnd = mock.gpuStart + HeapBytes;
    }
  });
  std::string said = testing::internal::GetCapturedStderr();
  EXPECT_TRUE(said.starts_with("symtile: staging the heap through host memory, "
                               "since rank 1 cannot register"))
      << said;
  std::string data = noise(100'000);
  for (int peer : {1, 2})
    put(place(Data, peer), data);
  finish();
  EXPECT_TRUE(holds(Data, data, 1) && holds(Data, data, 2));
}

TEST_F(NetworkFixture, OneRankWithoutAPortTakesAllToTcpAndThatIsSaidOnce) {
  net::MockVerbs none;
  none.devices = {};
  NetworkOptions options;
  auto deprive = [&](NetworkMember &member) {
    member.options = options;
    if (member.rank == 2)
      member.survey.emplace(&none, "/nonexistent");
  };
  testing::internal::CaptureStderr();
  join(deprive);
  join(deprive);
  EXPECT_EQ(testing::internal::GetCapturedStderr(),
            "symtile: falling back to TCP, since on rank 2, no active RDMA "
            "device was found: the kernel shows none (set SYMTILE_NETWORK=tcp "
            "to silence this)\n");
  put(place(Data), "over TCP");
  finish();
  EXPECT_TRUE(holds(Data, "over TCP") && mock.lockedBytes == 0);

  options.backend = NetworkOptions::Backend::Verbs;
  EXPECT_TRUE(failsWith(ErrorKind::Usage, {"rank 2", "no active RDMA device"},
                        [&] { join(deprive); }));
}

TEST_F(NetworkFixture, OnlyAProxyThatAsksIsPinnedAndToAnAllowedCpu) {
  join([](NetworkMember &member) { member.options.pinProxy = member.rank; });
  together([&](int rank) {
    cpu_set_t before, after, both;
    sched_getaffinity(0, sizeof(before), &before);
    ranks[rank].transport->adoptThread();
    sched_getaffinity(0, sizeof(after), &after);
    CPU_AND(&both, &before, &after);
    EXPECT_TRUE(CPU_EQUAL(&both, &after));
    EXPECT_EQ(CPU_COUNT(&after), rank ? 1 : CPU_COUNT(&before));
  });
}

} // namespace symtile
