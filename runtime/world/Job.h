//===- Job.h - The host-side link between a world's ranks -------*- C++ -*-===//

#ifndef SYMTILE_RUNTIME_WORLD_JOB_H
#define SYMTILE_RUNTIME_WORLD_JOB_H

#include "runtime/link/Socket.h"
#include "runtime/world/Board.h"
#include "runtime/world/Patience.h"
#include "runtime/world/Roster.h"
#include "runtime/world/Turnstile.h"

namespace symtile {

class Mesh;

/// How ranks exchange small values, and learn of each other's end: through
/// their node's board, and between nodes through a mesh. Ranks that are threads
/// share one Job object; each process has its own.
class Job {
public:
  using Failure = Board::Failure;

  /// These two are of one node.
  Job(int size, bool threads);
  explicit Job(const std::shared_ptr<Board> &board);
  /// `listener` is at the roster's address for `rank`, if there are several
  /// nodes.
  Job(std::shared_ptr<Board> board, Roster roster, int rank,
      link::Descriptor listener);
  ~Job();

  int size() const { return roster.size(); }
  bool hasThreads() const { return threads; }
  bool spansNodes() const { return mesh != nullptr; }
  /// Where `rank` may listen: on loopback, unless the job spans nodes.
  std::string hostOf(int rank) const;

  /// The rank counts as alive from `join` to `leave`, and as dead if the thread
  /// that must make both calls ends in between.
  void join(int rank);
  void leave(int rank);
  bool hasLeft(int rank) const {
    return board->has(rank, Board::Left | Board::Vanished);
  }
  /// To be called every few milliseconds from `join` on. Shows that `rank`
  /// runs, and fails the job if another of its node has died or stopped.
  void watch(int rank);
  /// Ends the long patience with silent ranks that setting up needs.
  void setTimeout(Seconds timeout);
  /// Whether every rank has left, or the job has failed. Implies `watch`.
  bool isOver(int rank);
  /// After `leave`, a rank still passes on the others' news until this call.
  void disconnect();

  void mark(int rank, Board::Fate fate);
  /// Only the first failure is kept.
  void fail(int rank, const std::string &message);
  bool hasFailed() const { return board->hasFailed(); }
  std::optional<Failure> failure() const { return board->failure(); }

  /// Every rank's `value`. Throws if the job fails first, and fails it if a
  /// rank has left or is late. `what` names the operation in those errors.
  std::vector<std::string> allGather(int rank, const std::string &value,
                                     Seconds timeout, const std::string &what);

  /// By rank: an arena for each of `rank`'s node, in memory that they share,
  /// and null for the others.
  std::vector<MemoryRef> mapHostArenas(int rank, abi::Arena arena,
                                       uint64_t bytesEach);

  /// Only meaningful among threads.
  Turnstile &turnstile() { return sharedTurnstile; }
  void offerArena(int rank, const MemoryRef &arena);
  MemoryRef offeredArena(int rank);
  /// The one job in which these threads go on.
  std::shared_ptr<Job> successor(const std::vector<int> &survivors);

  const std::shared_ptr<Board> board;
  const Roster roster;

  /// The board that a launcher watches, if one does, and each rank's seat
  /// there.
  struct Origin {
    std::shared_ptr<Board> board;
    std::vector<int> seats;

    static Origin at(std::shared_ptr<Board> board);
    Origin keeping(const std::vector<int> &survivors) const;
  } origin;

private:
  struct Neighbour {
    int rank;
    uint32_t beats = 0;
    Seconds silence{0};
  };

  /// Tells the launcher whom this job blames, if it has failed.
  void passOnBlame(int rank) const;
  void watchNeighbour(Neighbour &neighbour, Seconds lap);
  std::vector<int> missingFrom(uint64_t round);
  void awaitRound(int rank, uint64_t round, Seconds timeout,
                  const std::string &what);

  bool threads = false;
  Turnstile sharedTurnstile{size()};

  std::mutex mutex;
  std::vector<std::weak_ptr<Memory>> offers{roster.ranks.size()};
  std::shared_ptr<Job> next;
  std::vector<Neighbour> neighbours;
  WakingClock clock;
  Seconds patience = patienceFor(MinSetUpTimeout);

  /// The rank that the mesh serves, and the process that has its thread.
  int meshRank = 0;
  pid_t meshOwner = 0;
  std::unique_ptr<Mesh> mesh;
};

} // namespace symtile

#endif // SYMTILE_RUNTIME_WORLD_JOB_H
