//===- NetworkOrderTest.cpp - What may not overtake what ------------------===//

#include "test/runtime/NetworkFixture.h"

namespace symtile {

using abi::AtomicOp;

namespace {

/// One operation of a random program, on bytes of its own.
struct Effect {
  /// Where it shows, and what is there once it has.
  char *at;
  std::string expected;
  /// How many of the program's first operations it must follow.
  size_t follows;
  /// What a get reads. Its result may be on the way long after it has read.
  char *source = nullptr;

  bool hasBegun() const {
    auto shows = [&](size_t byte) { return std::atomic_ref(at[byte]) != 0; };
    return !source && (shows(0) || shows(expected.size() - 1));
  }
  bool isWhole() const {
    return std::memcmp(at, expected.data(), expected.size()) == 0;
  }
};

/// Spoils the source of each get that must be over, which its result shows if
/// it was not.
bool areInOrder(const std::vector<Effect> &program) {
  size_t over = 0;
  for (size_t index = program.size(); index-- > 0;) {
    const Effect &effect = program[index];
    if (index < over && effect.source)
      std::memset(effect.source, 0, effect.expected.size());
    else if (index < over && !effect.isWhole())
      return false;
    if (effect.hasBegun())
      over = std::max(over, effect.follows);
  }
  return true;
}

} // namespace

TEST_P(NetworkTest, ASignalNeverPassesItsData) {
  start();
  constexpr uint64_t Bytes = 140'000;
  for (AtomicOp op : {AtomicOp::Exchange, AtomicOp::Add}) {
    word(Flag) = 0;
    std::vector<std::string> rounds;
    for (uint64_t round = 0; round < 6; ++round) {
      rounds.push_back(noise(round % 2 ? Bytes : 64));
      put(place(Data + round * Bytes), rounds.back(), round == 2);
      update<uint64_t>(place(Flag), op, op == AtomicOp::Add ? 1 : round + 1);
      if (round % 3 != 0)
        sender().submit();
    }
    uint64_t seen = 0;
    finish([&] {
      for (; seen < std::atomic_ref(word(Flag)); ++seen)
        if (!holds(Data + seen * Bytes, rounds.at(seen)))
          return false;
      return true;
    });
    EXPECT_EQ(word(Flag), 6U);
  }
}

TEST_P(NetworkTest, ASetNeverPassesAnAdd) {
  start();
  update<uint64_t>(place(Flag), AtomicOp::Add, 5);
  sender().submit();
  update<uint64_t>(place(Flag), AtomicOp::Exchange, 2);
  finish();
  EXPECT_EQ(word(Flag), 2U);
}

TEST_P(NetworkTest, AFenceOrdersPutsWhicheverWayTheyGo) {
  start();
  const std::pair<uint64_t, bool> ways[] = {
      {8, false}, {16, true}, {4096, false}, {140'000, false}};
  for (auto [firstBytes, firstIsWords] : ways) {
    for (auto [secondBytes, secondIsWords] : ways) {
      constexpr uint64_t Second = 1 << 20;
      std::string first = noise(firstBytes);
      word(Second) = 0;
      put(place(Data), first, firstIsWords);
      sender().fence();
      put(place(Second), noise(secondBytes), secondIsWords);
      finish([&] {
        return std::atomic_ref(word(Second)) == 0 || holds(Data, first);
      });
    }
  }
}

TEST_P(NetworkTest, RandomProgramsKeepTheirOrder) {
  constexpr uint64_t Length = 8, Stride = 96 << 10;
  constexpr uint64_t Sizes[] = {8, 100, 4096, 40'000, 80'000};
  start();
  MemoryRef cached[Ranks];
  together([&](int rank) {
    cached[rank] = device.allocateArena(HeapBytes, abi::Cached);
    ranks[rank].transport->expose(abi::Cached, cached[rank], Length * Stride);
  });
  const std::string supply = noise(2 * Stride);
  dawdles = true;

  for (int round = 0; round < (is("mock") ? 300 : 30); ++round) {
    SCOPED_TRACE(concat("program ", round));
    std::vector<Effect> program;
    size_t fenced = 0;
    for (uint64_t index = 0; index < Length; ++index) {
      bool isCached = random() % 2;
      Remote to{1, isCached ? abi::Cached : abi::Uncached, index * Stride};
      char *at = (isCached ? cached[1] : ranks[1].heap)->as<char>() + to.offset;
      std::string data =
          supply.substr(random() % Stride, Sizes[random() % std::size(Sizes)]);
      std::memset(at, 0, data.size());
      switch (int kind = random() % 6) {
      case 0:
      case 1: {
        constexpr uint64_t Ones = 0x0101'0101'0101'0101;
        update(to, kind ? AtomicOp::Add : AtomicOp::Exchange, Ones);
        program.push_back({at, std::string(8, 1), index});
        break;
      }
      case 2: {
        data.copy(at, data.size());
        uint8_t *result = stage(std::string(data.size(), 0));
        sender().get(result, to, data.size());
        program.push_back({reinterpret_cast<char *>(result), data, fenced, at});
        break;
      }
      default:
        put(to, data, /*wholeWords=*/kind == 3);
        program.push_back({at, data, fenced});
      }
      if (random() % 3 == 0) {
        sender().fence();
        fenced = program.size();
      }
      if (random() % 4 == 0)
        sender().submit();
    }
    ASSERT_NO_FATAL_FAILURE(finish([&] { return areInOrder(program); }));
    ASSERT_TRUE(std::ranges::all_of(program, &Effect::isWhole));
  }
}

} // namespace symtile
