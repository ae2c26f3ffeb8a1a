//===- Drain.cpp - How fast a proxy empties its ring ----------------------===//

#include "runtime/bench/Drain.h"
#include "runtime/bench/SinkVerbs.h"
#include "runtime/driver/Drivers.h"
#include "runtime/proxy/NetworkTransport.h"
#include "runtime/proxy/Proxy.h"

#include <numeric>
#include <utility>

namespace symtile {

static double threadSeconds() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return now.tv_sec + now.tv_nsec * 1e-9;
}

namespace {

/// Reads the clock of the proxy's thread at the last request of each round.
class TimingSink final : public net::SinkVerbs {
public:
  int postSend(ibv_qp *pair, ibv_send_wr *request) override {
    constexpr uint64_t RoundBytes = abi::RingSlots * sizeof(uint64_t);
    int status = SinkVerbs::postSend(pair, request);
    // The clock is a new thread's, so it has counted since the round began.
    if (bytesWritten == RoundBytes) {
      seconds += threadSeconds();
      bytesWritten = 0;
      ++rounds;
    }
    return status;
  }

  double seconds = 0;
  int rounds = 0;
};

} // namespace

static void fill(abi::Ring &ring, int peers) {
  for (uint64_t slot = 0; slot < abi::RingSlots; ++slot) {
    abi::Place place =
        (1 + slot / 4 % peers) << abi::PlacePeerShift | slot * 64;
    std::memcpy(&ring.staging[slot * abi::SlotBytes], &place, sizeof(place));
    ring.commands[slot] = {.posted = ring.completed + slot + 1,
                           .released = 0,
                           .kind = slot % 4 == 3 ? abi::CommandKind::Signal
                                                 : abi::CommandKind::Put,
                           .op = abi::AtomicOp::Exchange,
                           .slots = 1,
                           .units = 1,
                           .unitBytes = sizeof(uint64_t),
                           .wordBytes = 0,
                           .fences = 0};
  }
}

double timeDraining(int peers, int rounds) {
  TimingSink sink;
  Device &device = openDevice("cpu", 0);
  MemoryRef memory = device.allocateHost(sizeof(abi::Ring));
  abi::Ring &ring = *memory->as<abi::Ring>();
  std::vector<int> ranks(peers);
  std::iota(ranks.begin(), ranks.end(), 1);
  std::atomic<bool> failed = false;
  std::atomic<int> awaitedPeer = -1;
  {
    Proxy proxy(ring,
                makeNetworkTransport(
                    {.rank = 0,
                     .device = device,
                     .ring = memory,
                     .heap = device.allocateArena(HugePageBytes, abi::Uncached),
                     .peers = ranks,
                     .options = {},
                     .timeout = Seconds(60),
                     .allGather =
                         [&](const std::string &value) {
                           return std::vector(peers + 1, value);
                         },
                     .survey = net::Survey(&sink),
                     .awaitedPeer = &awaitedPeer}),
                [&](const std::string &) { failed = true; });
    std::atomic_ref completed(ring.completed);
    for (uint64_t round = 1; std::cmp_less_equal(round, rounds); ++round) {
      proxy.whilePaused([&] { fill(ring, peers); });
      for (Backoff backoff; completed < round * abi::RingSlots && !failed;)
        backoff.pause();
    }
  }
  if (failed || sink.rounds != rounds)
    throw Error(ErrorKind::Check, "the proxy did not write what was posted");
  return sink.seconds / rounds / abi::RingSlots;
}

} // namespace symtile
