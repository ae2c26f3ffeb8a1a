//===- Board.h - What the ranks of a node know ------------------*- C++ -*-===//

#ifndef SYMTILE_RUNTIME_WORLD_BOARD_H
#define SYMTILE_RUNTIME_WORLD_BOARD_H

#include "runtime/Memory.h"
#include "runtime/Waiting.h"
#include "runtime/device/Abi.h"

#include <atomic>
#include <optional>
#include <pthread.h>
#include <string>

namespace symtile {

/// Shared memory with a seat for every rank of the world, on which the ranks of
/// one node, and their launcher, post what has become of each and the first
/// failure. No rank serves it, so any may leave or die.
class Board {
public:
  struct Failure {
    int rank;
    std::string message;
  };

  /// Bits that are only ever set, so reports of them may come in any order.
  enum Fate : uint32_t {
    Left = 1,
    /// Found gone, though nobody has seen it die. It has probably left.
    Vanished = 2,
    /// Died, fell silent, or was not in time to regroup.
    Lost = 4,
    /// Waits for the other survivors, to make a new world.
    Regrouping = 8,
    Gone = Left | Vanished | Lost,
  };

  struct alignas(128) Seat {
    enum Status : uint32_t { Absent, Invited, Joining, Present };

    /// Robust: the kernel marks it when its holder dies, however that happens.
    pthread_mutex_t alive;
    std::atomic<Status> status;
    std::atomic<uint32_t> beats;
    std::atomic<uint32_t> fate;
    /// Gathers begun. Of another node's rank, known only once it has left.
    std::atomic<uint64_t> rounds;
    /// Where a rank that regroups would host the meeting.
    std::atomic<uint16_t> port;
    /// For the launcher: counts the start and the end of each shrink.
    std::atomic<uint32_t> shrinks;
    /// For the launcher: one more than the seat of the rank that this one's
    /// latest world has failed by, or zero.
    std::atomic<uint32_t> blames;
  };

  /// Part of a rank's value in a gather on one node.
  struct Chunk {
    static constexpr uint64_t Capacity = uint64_t(32) << 10;

    uint64_t valueBytes;
    char data[Capacity];
  };

  explicit Board(int size);
  /// Opens the board whose `descriptor()` another process has passed on.
  static std::shared_ptr<Board> attach(int descriptor);

  int size() const;
  int descriptor() const { return file.descriptor(); }
  /// Random, and known to whoever has the board.
  std::string secret() const;

  Seat &seat(int rank) const;
  /// A rank is at most one round ahead of a reader.
  Chunk &chunk(int rank, uint64_t round) const;

  bool has(int rank, uint32_t anyOf) const { return seat(rank).fate & anyOf; }
  void mark(int rank, uint32_t fate);
  /// Marks a rank of which nothing is known yet, and says whether this was one.
  bool markFirst(int rank, Fate fate);
  /// Whether every rank has left, or the job has failed.
  bool isOver() const;

  /// Only the first failure is kept.
  void fail(int rank, const std::string &message);
  void lose(int rank, const std::string &message);
  bool hasFailed() const;
  std::optional<Failure> failure() const;
  /// For the launcher: who is to blame, if the latest world of `rank` has
  /// failed. That world may have another board.
  std::optional<int> blamedBy(int rank) const;

  /// Grows with every fate and failure.
  uint32_t news() const;
  /// Grows with every `wake`, which news implies.
  uint32_t changes() const;
  void wake();
  /// Returns within a few milliseconds, or sooner if `changes` is not `seen`.
  void awaitChange(uint32_t seen) const;

  /// One of NumArenas equal regions that follow the board in its file.
  MemoryRef mapRegion(abi::Arena arena, uint64_t bytes);

private:
  struct Header;
  struct Attach {};

  Board(Attach, int descriptor);
  static uint64_t bytesFor(int size);
  Header &header() const { return *memory->as<Header>(); }
  void announce();

  MemoryFile file;
  MemoryRef memory;
};

/// What a rank is told once another has failed. `operation` is its own, if any.
std::string describeFailure(const Board::Failure &failure,
                            const std::string &operation = "");

/// Starting a process may take far longer than any later wait should.
inline constexpr Seconds MinSetUpTimeout{60};

} // namespace symtile

#endif // SYMTILE_RUNTIME_WORLD_BOARD_H
