//===- ProxyTest.cpp - The command ring's consumer ------------------------===//

#include "runtime/proxy/Proxy.h"
#include "runtime/Waiting.h"
#include "runtime/driver/Drivers.h"
#include "runtime/proxy/MappedTransport.h"

#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <future>
#include <numeric>

namespace symtile {

using abi::AtomicOp;
using abi::CommandKind;

namespace {

constexpr uint64_t HeapBytes = 1 << 20;

abi::Place place(uint64_t peer, uint64_t offset) {
  return peer << abi::PlacePeerShift | offset;
}

template <typename T>
std::string bytesOf(const std::vector<T> &values) {
  return {reinterpret_cast<const char *>(values.data()),
          values.size() * sizeof(T)};
}

/// Writes down what the proxy asks of it.
class Notebook final : public Transport {
public:
  explicit Notebook(std::string &notes) : notes(notes) {}

  void put(Remote, const uint8_t *, uint64_t, bool wholeWords) override {
    notes += wholeWords ? "words " : "put ";
  }
  void get(uint8_t *, Remote, uint64_t) override { notes += "get "; }
  void update(const Update &update) override {
    notes += update.continues ? "more " : "update ";
  }
  void fence() override { notes += "fence "; }
  void submit() override {}

private:
  std::string &notes;
};

/// Plays the part of a kernel, on the default target: with a GPU, this tests
/// the proxy's own kernel.
class ProxyTest : public testing::Test {
protected:
  void start(uint64_t ticket) {
    proxy.reset();
    next = ring.completed = ring.retired = ticket;
    for (int peer = 0; arenas[0].size() < 2; ++peer) {
      arenas[0].push_back(device.allocateArena(HeapBytes, abi::Uncached));
      device.fill(arenas[0][peer]->address, 0, HeapBytes, nullptr);
    }
    device.wait(nullptr);
    proxy = std::make_unique<Proxy>(
        ring, createMappedTransport(device, ring, arenas),
        [this](const std::string &why) { failure.set_value(why); });
  }

  void SetUp() override { start(0); }

  uint8_t &staged(uint64_t ticket, uint64_t at) {
    return ring.staging[(ticket * abi::SlotBytes + at) % sizeof(ring.staging)];
  }

  /// Returns the command's first ticket.
  uint64_t post(CommandKind kind, const std::vector<abi::Place> &places,
                uint32_t unitBytes, const std::string &data,
                AtomicOp op = AtomicOp::Exchange,
                const std::string &compare = "") {
    std::string staging;
    for (const std::string &part : {bytesOf(places), data, compare}) {
      staging += part;
      staging.resize(roundUp(staging.size(), 16));
    }
    uint64_t ticket = next;
    uint32_t slots = roundUp(staging.size(), abi::SlotBytes) / abi::SlotBytes;
    next += slots;
    while (next - std::atomic_ref(ring.retired) > abi::RingSlots)
      std::this_thread::yield();
    for (size_t at = 0; at < staging.size(); ++at)
      staged(ticket, at) = staging[at];
    abi::Command &command = ring.commands[ticket % abi::RingSlots];
    command.kind = kind;
    command.op = op;
    command.slots = slots;
    command.units = places.size();
    command.unitBytes = unitBytes;
    command.wordBytes = unitBytes == 8 ? 8 : 0;
    command.fences = fences.value_or(ticket + 1);
    std::atomic_ref(command.posted) = ticket + 1;
    return ticket;
  }

  void quiet() {
    while (std::atomic_ref(ring.completed) < next)
      std::this_thread::yield();
  }

  void release(uint64_t ticket) {
    std::atomic_ref(ring.commands[ticket % abi::RingSlots].released) =
        ticket + 1;
  }

  template <typename T>
  std::vector<T> heap(int peer, uint64_t offset, size_t count) {
    quiet();
    std::vector<T> values(count);
    device.copy(reinterpret_cast<uint64_t>(values.data()),
                arenas[0][peer]->address + offset, count * sizeof(T), nullptr);
    device.wait(nullptr);
    return values;
  }

  /// The word after one atomic, having checked the old value and the
  /// neighbours.
  template <typename T>
  T apply(AtomicOp op, T old, T operand, T compare = {}) {
    std::vector<T> three = {T(3), old, T(5)};
    post(CommandKind::Put, {place(1, 0)}, 3 * sizeof(T), bytesOf(three));
    uint64_t ticket =
        post(CommandKind::Atomic, {place(1, sizeof(T))}, sizeof(T),
             bytesOf<T>({operand}), op, bytesOf<T>({compare}));
    three = heap<T>(1, 0, 3);
    const uint8_t *result = &staged(ticket, 16);
    EXPECT_EQ(std::string(result, result + sizeof(T)), bytesOf<T>({old}));
    release(ticket);
    EXPECT_TRUE(three[0] == T(3) && three[2] == T(5));
    return three[1];
  }

  Device &device = openDevice(defaultTarget(), 0);
  MemoryRef memory = device.allocateHost(sizeof(abi::Ring));
  abi::Ring &ring = *memory->as<abi::Ring>();
  PeerArenas arenas;
  uint64_t next = 0;
  /// Unless it is set, a fence comes before every command.
  std::optional<uint32_t> fences;
  std::promise<std::string> failure;
  std::unique_ptr<Proxy> proxy;
};

} // namespace

TEST_F(ProxyTest, UnitsGoToTheirPlacesAndNowhereIsSkipped) {
  post(CommandKind::Put,
       {place(1, 4), place(1, 8), abi::Nowhere, place(1, 16), place(0, 20)}, 4,
       bytesOf<int>({1, 2, 3, 4, 5}));
  EXPECT_EQ(heap<int>(1, 0, 6), (std::vector{0, 1, 2, 0, 4, 0}));
  EXPECT_EQ(heap<int>(0, 16, 2), (std::vector{0, 5}));
}

TEST_F(ProxyTest, TheTransportLearnsOfEachFenceAndOfWordsThatMustNotTear) {
  std::string notes;
  proxy.reset();
  proxy = std::make_unique<Proxy>(
      ring, std::make_unique<Notebook>(notes),
      [](const std::string &why) { ADD_FAILURE() << why; });
  fences = 0;
  post(CommandKind::Put, {place(1, 0)}, 4, "1234");
  post(CommandKind::Put, {place(1, 8)}, 8, "12345678");
  fences = 1;
  post(CommandKind::Get, {place(1, 0)}, 4, "1234");
  post(CommandKind::Signal, {place(0, 16), place(1, 16)}, 4, "12345678");
  quiet();
  proxy.reset();
  EXPECT_EQ(notes, "put words fence get update more ");
}

TEST_F(ProxyTest, AnUnalignedBulkCopyWrapsRoundTheStaging) {
  start(abi::RingSlots - 2);
  std::vector<uint8_t> data(5001);
  std::iota(data.begin(), data.end(), 1);
  post(CommandKind::Put, {place(1, 3)}, data.size(), bytesOf(data));
  EXPECT_EQ(heap<uint8_t>(1, 3, data.size()), data);
  EXPECT_EQ(heap<uint8_t>(1, 3 + data.size(), 1)[0], 0);
}

TEST_F(ProxyTest, SlotsOfAGetAreKeptUntilItIsReleased) {
  post(CommandKind::Put, {place(1, 0)}, 8, bytesOf<uint64_t>({42}));
  uint64_t get = post(CommandKind::Get, {place(1, 0)}, 8, std::string(8, 0));
  post(CommandKind::Put, {place(1, 0)}, 8, bytesOf<uint64_t>({43}));
  EXPECT_EQ(heap<uint64_t>(1, 0, 1)[0], 43U);
  EXPECT_EQ(staged(get, 16), 42);
  EXPECT_LE(std::atomic_ref(ring.retired), get);
  release(get);
  proxy.reset();
  EXPECT_EQ(ring.retired, next);
}

TEST_F(ProxyTest, TicketsPassPowersOfTwo) {
  for (int power : {16, 24, 32}) {
    start((uint64_t(1) << power) - 4);
    std::vector<int> expected(32);
    std::iota(expected.begin(), expected.end(), power);
    for (int slot = 0; slot < 32; ++slot)
      post(CommandKind::Put, {place(1, slot * 4)}, 4,
           bytesOf<int>({expected[slot]}));
    EXPECT_EQ(heap<int>(1, 0, 32), expected);
  }
}

TEST_F(ProxyTest, SignalsOutlastTheRing) {
  start(abi::RingSlots);
  constexpr uint64_t Count = abi::RingSlots + 100;
  for (uint64_t round = 0; round < Count; ++round)
    post(CommandKind::Signal, {place(1, 64)}, 8, bytesOf<uint64_t>({1}),
         AtomicOp::Add);
  EXPECT_EQ(heap<uint64_t>(1, 64, 1)[0], Count);
}

TEST_F(ProxyTest, IntegerAtomics) {
  EXPECT_EQ(apply<int8_t>(AtomicOp::Add, -1, 2), 1);
  EXPECT_EQ(apply<int16_t>(AtomicOp::MinSigned, 1, -2), -2);
  EXPECT_EQ(apply<int32_t>(AtomicOp::MaxSigned, -7, 2), 2);
  EXPECT_EQ(apply<int32_t>(AtomicOp::MaxUnsigned, -7, 2), -7);
  EXPECT_EQ(apply<int64_t>(AtomicOp::MinUnsigned, -7, 2), 2);
  EXPECT_EQ(apply<int32_t>(AtomicOp::And, 6, 3), 2);
  EXPECT_EQ(apply<int32_t>(AtomicOp::Or, 6, 3), 7);
  EXPECT_EQ(apply<int32_t>(AtomicOp::Xor, 6, 3), 5);
  EXPECT_EQ(apply<int64_t>(AtomicOp::Exchange, 6, -1), -1);
  EXPECT_EQ(apply<int32_t>(AtomicOp::CompareExchange, -6, 9, -6), 9);
  EXPECT_EQ(apply<int32_t>(AtomicOp::CompareExchange, 6, 9, 7), 6);
}

TEST_F(ProxyTest, FloatAtomics) {
  EXPECT_EQ(apply<float>(AtomicOp::AddFloat, 1.5, 2), 3.5);
  EXPECT_EQ(apply<double>(AtomicOp::MinFloat, -1, -2), -2);
  EXPECT_EQ(apply<float>(AtomicOp::MaxFloat, 1, NAN), 1);
  EXPECT_EQ(apply<float>(AtomicOp::MaxFloat, NAN, 1), 1);
  // 1 + 2 in binary16; then 256 + 3 in bfloat16, a tie that rounds to 260.
  EXPECT_EQ(apply<uint16_t>(AtomicOp::AddFloat, 0x3c00, 0x4000), 0x4200);
  EXPECT_EQ(apply<uint16_t>(AtomicOp::AddBFloat, 0x4380, 0x4040), 0x4382);
  EXPECT_EQ(apply<uint16_t>(AtomicOp::MinBFloat, 0x3f80, 0xbf80), 0xbf80);
}

TEST_F(ProxyTest, APlaceOutsideTheHeapIsReportedAndNotWritten) {
  post(CommandKind::Put, {place(1, HeapBytes - 4)}, 8, "12345678");
  EXPECT_NE(failure.get_future().get().find("outside the symmetric heap"),
            std::string::npos);
  next = 0;
  EXPECT_EQ(heap<int>(1, HeapBytes - 4, 1)[0], 0);
}

TEST_F(ProxyTest, ACommandLargerThanItsSlotsIsReported) {
  post(CommandKind::Put, {place(1, 0)}, 4096, "short");
  EXPECT_NE(failure.get_future().get().find("malformed"), std::string::npos);
}

} // namespace symtile
