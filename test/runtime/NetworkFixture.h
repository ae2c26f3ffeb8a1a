//===- NetworkFixture.h - Three ranks' transports ---------------*- C++ -*-===//

#ifndef SYMTILE_TEST_RUNTIME_NETWORKFIXTURE_H
#define SYMTILE_TEST_RUNTIME_NETWORKFIXTURE_H

#include "runtime/driver/Drivers.h"
#include "runtime/proxy/NetworkTransport.h"
#include "test/runtime/MockVerbs.h"

#include <gtest/gtest.h>

#include <barrier>
#include <future>
#include <random>

namespace symtile {

/// Ranks that one thread polls in turn, so that a test sees every state that
/// their heaps pass through. Rank 0 sends, and mostly to rank 1.
class NetworkFixture : public testing::Test {
protected:
  static constexpr int Ranks = 3;
  static constexpr uint64_t HeapBytes = 8 << 20;
  static constexpr uint64_t Flag = 0;
  static constexpr uint64_t Data = 4096;

  struct Rank {
    MemoryRef ring;
    MemoryRef heap;
    std::unique_ptr<NetworkTransport> transport;
  };

  void together(const std::function<void(int)> &call) {
    std::vector<std::future<void>> calls;
    calls.reserve(Ranks);
    for (int rank = 0; rank < Ranks; ++rank)
      calls.push_back(std::async(std::launch::async, call, rank));
    for (auto &each : calls)
      each.get();
  }

  void join(const std::function<void(NetworkMember &)> &adjust) {
    together([&](int rank) {
      Rank &own = ranks[rank];
      own.ring = device.allocateHost(sizeof(abi::Ring));
      own.heap = device.allocateArena(HeapBytes, abi::Uncached);
      auto allGather = [this, rank](const std::string &value) {
        board[rank] = value;
        meeting.arrive_and_wait();
        std::vector<std::string> all = board;
        meeting.arrive_and_wait();
        return all;
      };
      NetworkMember member{rank,
                           device,
                           own.ring,
                           own.heap,
                           {(rank + 1) % Ranks, (rank + 2) % Ranks},
                           {},
                           "127.0.0.1",
                           timeout,
                           allGather,
                           net::Survey(&mock, "/nonexistent")};
      adjust(member);
      own.transport = makeNetworkTransport(std::move(member));
    });
  }

  Transport &sender() { return *ranks[0].transport; }
  char *heap(int rank, uint64_t offset) {
    return ranks[rank].heap->as<char>() + offset;
  }
  uint64_t &word(uint64_t offset, int rank = 1) {
    return *reinterpret_cast<uint64_t *>(heap(rank, offset));
  }
  bool holds(uint64_t offset, const std::string &data, int rank = 1) {
    return std::memcmp(heap(rank, offset), data.data(), data.size()) == 0;
  }
  static Remote place(uint64_t offset, int peer = 1) {
    return {peer, abi::Uncached, offset};
  }

  uint8_t *stage(const std::string &data) {
    uint8_t *start = ranks[0].ring->as<abi::Ring>()->staging + staged;
    staged += roundUp(data.size(), 16);
    data.copy(reinterpret_cast<char *>(start), data.size());
    return start;
  }
  std::string noise(uint64_t bytes) {
    std::string data(bytes, 0);
    for (char &byte : data)
      byte = static_cast<char>(random() % 255 + 1);
    return data;
  }
  void put(Remote to, const std::string &data, bool wholeWords = false) {
    sender().put(to, stage(data), data.size(), wholeWords);
  }
  /// Returns where the old value will be.
  template <typename T>
  T *update(Remote to, abi::AtomicOp op, T operand, bool fetches = false,
            T compare = 0) {
    auto bytesOf = [](T value) {
      return std::string(reinterpret_cast<char *>(&value), sizeof(T));
    };
    uint8_t *at = stage(bytesOf(operand));
    sender().update(
        {to, sizeof(T), op, fetches, false, at, stage(bytesOf(compare))});
    return reinterpret_cast<T *>(at);
  }

  /// Checks `invariant` after every poll, until the sender has finished.
  void finish(const std::function<bool()> &invariant = [] { return true; }) {
    sender().submit();
    while (sender().unfinishedBatches() > 0) {
      for (Rank &rank : ranks) {
        if (rank.transport && &rank != stopped && !(dawdles && random() % 4))
          rank.transport->poll();
        ASSERT_TRUE(invariant());
      }
      std::this_thread::yield();
    }
    staged = 0;
  }

  Device &device = openDevice("cpu", 0);
  Seconds timeout{60};
  net::MockVerbs mock;
  std::vector<std::string> board{Ranks};
  std::barrier<> meeting{Ranks};
  std::array<Rank, Ranks> ranks;
  Rank *stopped = nullptr;
  /// Whether each rank misses most of its turns, at random.
  bool dawdles = false;
  uint64_t staged = 0;
  std::minstd_rand random;
};

/// The parameter names a network, and may go on with "_striped" or "_staged".
class NetworkTest : public NetworkFixture,
                    public testing::WithParamInterface<std::string> {
protected:
  static bool is(const char *part) {
    return GetParam().find(part) != std::string::npos;
  }

  void start() {
    if (is("striped")) {
      mock.devices = {"mock0", "mock1"};
      // From rank 0 to rank 1, the home rail is on mock1.
      mock.slowDevice = is("slow_home") ? "mock1" : "mock0";
    }
    join([](NetworkMember &member) {
      member.options.gpuDirect = !is("staged");
      if (is("tcp"))
        member.options.backend = NetworkOptions::Backend::Tcp;
      if (!is("rdma"))
        return;
      // Ranks 0 and 1 take ports in different orders, so that links cross.
      member.survey.emplace();
      for (const net::Port &port :
           member.survey->nearest("", {}, is("striped") ? 2 : 1, member.rank))
        member.options.nics.push_back(port.name());
      if (member.rank == 1)
        std::ranges::reverse(member.options.nics);
    });
  }
};

} // namespace symtile

#endif // SYMTILE_TEST_RUNTIME_NETWORKFIXTURE_H
