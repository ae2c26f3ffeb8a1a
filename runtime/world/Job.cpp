//===- Job.cpp - The host-side link between a world's ranks ---------------===//

#include "runtime/world/Job.h"
#include "runtime/Error.h"
#include "runtime/world/Mesh.h"

#include <numeric>
#include <unistd.h>

namespace symtile {

using Seat = Board::Seat;

static Roster oneNode(const Board &board) {
  return {.ranks = std::vector<Roster::Entry>(board.size()),
          .nodes = {{}},
          .secret = board.secret()};
}

Job::Job(int size, bool threads) : Job(std::make_shared<Board>(size)) {
  this->threads = threads;
}

Job::Job(const std::shared_ptr<Board> &board)
    : board(board), roster(oneNode(*board)), origin(Origin::at(board)) {}

Job::Job(std::shared_ptr<Board> board, Roster roster, int rank,
         link::Descriptor listener)
    : board(std::move(board)), roster(std::move(roster)), meshRank(rank),
      meshOwner(getpid()) {
  if (this->roster.nodes.size() > 1)
    mesh = std::make_unique<Mesh>(*this->board, this->roster, rank,
                                  std::move(listener));
}

Job::~Job() {
  if (mesh && meshOwner != getpid())
    std::ignore = mesh.release();
  if (mesh)
    board->mark(meshRank, Board::Left);
}

std::string Job::hostOf(int rank) const {
  return mesh ? roster.ranks[rank].host : Roster::Entry().host;
}

Job::Origin Job::Origin::at(std::shared_ptr<Board> board) {
  std::vector<int> seats(board ? board->size() : 0);
  std::iota(seats.begin(), seats.end(), 0);
  return {std::move(board), std::move(seats)};
}

Job::Origin Job::Origin::keeping(const std::vector<int> &survivors) const {
  Origin kept = {board, {}};
  if (board)
    for (int rank : survivors)
      kept.seats.push_back(seats[rank]);
  return kept;
}

//===----------------------------------------------------------------------===//
// Life and death
//===----------------------------------------------------------------------===//

void Job::join(int rank) {
  if (rank < 0 || rank >= size())
    throw Error(ErrorKind::Usage, "rank ", rank, " is outside a world of ",
                size());
  Seat &seat = board->seat(rank);
  Seat::Status before = seat.status;
  if (before >= Seat::Joining ||
      !seat.status.compare_exchange_strong(before, Seat::Joining))
    throw Error(ErrorKind::Usage, "rank ", rank, " has joined twice");
  if (!threads) {
    std::scoped_lock lock(mutex);
    for (int peer : roster.sharing(&Roster::Entry::node, rank))
      if (peer != rank)
        neighbours.push_back({peer});
  }
  pthread_mutex_lock(&seat.alive);
  seat.status = Seat::Present;
}

void Job::leave(int rank) {
  passOnBlame(rank);
  board->mark(rank, Board::Left);
  pthread_mutex_unlock(&board->seat(rank).alive);
  if (mesh)
    mesh->deliver();
}

void Job::disconnect() {
  if (mesh)
    mesh->stop();
}

void Job::watch(int rank) {
  std::scoped_lock lock(mutex);
  ++board->seat(rank).beats;
  Seconds lap = clock.lap();
  if (!board->has(rank, Board::Lost))
    for (Neighbour &neighbour : neighbours)
      watchNeighbour(neighbour, lap);
}

void Job::watchNeighbour(Neighbour &neighbour, Seconds lap) {
  int rank = neighbour.rank;
  Seat &seat = board->seat(rank);
  if (seat.status != Seat::Present || board->has(rank, Board::Gone))
    return;
  uint32_t beats = seat.beats;
  if (std::exchange(neighbour.beats, beats) != beats) {
    neighbour.silence = {};
    return;
  }
  int status = pthread_mutex_trylock(&seat.alive);
  if (status == EOWNERDEAD) {
    board->lose(rank, concat("rank ", rank, " died"));
    pthread_mutex_consistent(&seat.alive);
  }
  if (status == EOWNERDEAD || status == 0)
    pthread_mutex_unlock(&seat.alive);
  else if ((neighbour.silence += lap) > patience)
    board->lose(rank, concat("rank ", rank, " has been silent for ",
                             patience.count(), " s: it is stopped"));
}

void Job::setTimeout(Seconds timeout) {
  std::scoped_lock lock(mutex);
  patience = patienceFor(timeout);
  if (mesh)
    mesh->setPatience(patience);
}

bool Job::isOver(int rank) {
  watch(rank);
  return board->isOver();
}

void Job::mark(int rank, Board::Fate fate) {
  board->mark(rank, fate);
  if (mesh)
    mesh->nudge();
}

void Job::fail(int rank, const std::string &message) {
  board->fail(rank, message);
  passOnBlame(rank);
  if (mesh)
    mesh->nudge();
}

void Job::passOnBlame(int rank) const {
  // The seat of a rank that has moved on speaks for its next world.
  if (!origin.board || board->has(rank, Board::Regrouping))
    return;
  if (std::optional<Failure> first = failure())
    origin.board->seat(origin.seats[rank]).blames =
        origin.seats[first->rank] + 1;
}

//===----------------------------------------------------------------------===//
// Exchanges
//===----------------------------------------------------------------------===//

std::vector<int> Job::missingFrom(uint64_t round) {
  if (mesh)
    return mesh->missing(round);
  std::vector<int> missing;
  for (int peer = 0; peer < size(); ++peer)
    if (board->seat(peer).rounds < round)
      missing.push_back(peer);
  return missing;
}

void Job::awaitRound(int rank, uint64_t round, Seconds timeout,
                     const std::string &what) {
  auto giveUp = [&](const auto &...parts) {
    fail(rank, concat("rank ", rank, parts...));
    throw Error(ErrorKind::Peer, "rank ", rank, parts...);
  };
  Clock::time_point start = Clock::now();
  Clock::time_point lastHealthy = start;
  for (bool first = true;; first = false) {
    // Read first: what a rank did before it failed must count.
    uint32_t changes = board->changes();
    bool failed = hasFailed();
    std::vector<int> missing = missingFrom(round);
    if (missing.empty()) {
      if (first && size() > 1 && !mesh)
        board->wake();
      return;
    }
    std::vector<int> gone = missing;
    std::erase_if(gone, [&](int peer) {
      return !board->has(peer, Board::Left) ||
             board->seat(peer).rounds >= round;
    });
    Clock::time_point now = Clock::now();
    if (failed) {
      if (!mesh || now - lastHealthy > OvertakenFor || now - start > timeout)
        throw Error(ErrorKind::Peer, describeFailure(*failure(), what));
    } else if (hasFailed()) {
      // Ranks may have left because of that.
      continue;
    } else if (!gone.empty()) {
      giveUp(" cannot finish ", what, ": ", nameRanks(gone),
             " left the world without calling it");
    } else if (now - start > timeout) {
      giveUp(" timed out after ", timeout.count(), " s in ", what,
             "; missing: ", nameRanks(missing), TimeoutAdvice);
    } else {
      lastHealthy = now;
    }
    board->awaitChange(changes);
    try {
      pollInterrupt();
    } catch (...) {
      fail(rank, concat("rank ", rank, " was interrupted in ", what));
      throw;
    }
  }
}

std::vector<std::string> Job::allGather(int rank, const std::string &value,
                                        Seconds timeout,
                                        const std::string &what) {
  std::atomic<uint64_t> &rounds = board->seat(rank).rounds;
  if (mesh) {
    uint64_t round = ++rounds;
    mesh->contribute(round, value);
    awaitRound(rank, round, timeout, what);
    return mesh->take(round);
  }

  using Chunk = Board::Chunk;
  std::vector<std::string> values(size());
  uint64_t longest = 0;
  uint64_t offset = 0;
  do {
    uint64_t round = rounds + 1;
    Chunk &mine = board->chunk(rank, round);
    mine.valueBytes = value.size();
    if (offset < value.size())
      value.copy(mine.data, Chunk::Capacity, offset);
    rounds = round;
    awaitRound(rank, round, timeout, what);
    for (int peer = 0; peer < size(); ++peer) {
      const Chunk &chunk = board->chunk(peer, round);
      longest = std::max(longest, chunk.valueBytes);
      if (offset < chunk.valueBytes)
        values[peer].append(
            chunk.data, std::min(Chunk::Capacity, chunk.valueBytes - offset));
    }
    offset += Chunk::Capacity;
  } while (offset < longest);
  return values;
}

std::vector<MemoryRef> Job::mapHostArenas(int rank, abi::Arena arena,
                                          uint64_t bytesEach) {
  std::vector<int> local = roster.sharing(&Roster::Entry::node, rank);
  MemoryRef region = board->mapRegion(arena, bytesEach * local.size());
  std::vector<MemoryRef> arenas(size());
  for (size_t at = 0; at < local.size(); ++at)
    arenas[local[at]] = std::make_shared<Memory>(
        region->address + at * bytesEach, bytesEach, [region] {});
  return arenas;
}

//===----------------------------------------------------------------------===//
// Ranks that are threads
//===----------------------------------------------------------------------===//

void Job::offerArena(int rank, const MemoryRef &arena) {
  std::scoped_lock lock(mutex);
  offers[rank] = arena;
}

MemoryRef Job::offeredArena(int rank) {
  std::scoped_lock lock(mutex);
  if (MemoryRef arena = offers[rank].lock())
    return arena;
  throw Error(ErrorKind::Peer, "rank ", rank, " has given up its heap");
}

std::shared_ptr<Job> Job::successor(const std::vector<int> &survivors) {
  std::scoped_lock lock(mutex);
  if (!next) {
    next = std::make_shared<Job>(std::ssize(survivors), /*threads=*/true);
    next->origin = origin.keeping(survivors);
  }
  return next;
}

} // namespace symtile
