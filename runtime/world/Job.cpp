//===- Job.cpp - The host-side link between a world's ranks ---------------===//

#include "runtime/world/Job.h"
#include "runtime/Error.h"

#include <algorithm>
#include <atomic>
#include <climits>
#include <linux/futex.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace symtile {

static constexpr uint64_t BoardMagic = 0x31'656c'6974'6d79'73; // "symtile1"
static constexpr uint64_t ChunkBytes = uint64_t(32) << 10;

struct alignas(128) Job::Header {
  uint64_t magic;
  int32_t size;
  /// A futex, bumped by whatever may end a wait.
  std::atomic<uint32_t> changes;
  std::atomic<bool> failing;
  std::atomic<bool> failed;
  int32_t failedRank;
  char failure[4000];
};

struct alignas(128) Job::Seat {
  enum Status : uint32_t { Absent, Joining, Present, Left };
  struct Chunk {
    uint64_t valueBytes;
    char data[ChunkBytes];
  };

  /// Robust: the kernel marks it when its holder dies, however that happens.
  pthread_mutex_t alive;
  std::atomic<Status> status;
  std::atomic<uint64_t> rounds;
  /// A rank is at most one round ahead of a reader.
  Chunk chunks[2];
};

uint64_t Job::boardBytes(int size) {
  return roundUp(sizeof(Header) + size * sizeof(Seat), HugePageBytes);
}

Job::Header &Job::header() const { return *board->as<Header>(); }

Job::Seat &Job::seat(int rank) const {
  return reinterpret_cast<Seat *>(&header() + 1)[rank];
}

int Job::size() const { return header().size; }

static int checkSize(int size) {
  if (size < 1 || size > static_cast<int>(abi::MaxRanks))
    throw Error(ErrorKind::Usage, "a world has 1 to ", abi::MaxRanks,
                " ranks, not ", size);
  return size;
}

Job::Job(int size, bool threads)
    : file("symtile-job"), threads(threads), sharedTurnstile(checkSize(size)),
      offers(size) {
  file.resize(boardBytes(size));
  board = file.map(0, boardBytes(size));
  header().magic = BoardMagic;
  header().size = size;
  pthread_mutexattr_t attributes;
  pthread_mutexattr_init(&attributes);
  pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
  pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
  for (int rank = 0; rank < size; ++rank)
    pthread_mutex_init(&seat(rank).alive, &attributes);
  pthread_mutexattr_destroy(&attributes);
}

static int readSize(const MemoryFile &file) {
  struct {
    uint64_t magic;
    int32_t size;
  } start{};
  if (pread(file.descriptor(), &start, sizeof(start), 0) != sizeof(start) ||
      start.magic != BoardMagic)
    throw Error(ErrorKind::Peer, "rank 0 runs another version of symtile");
  return checkSize(start.size);
}

Job::Job(int descriptor)
    : file(descriptor), board(file.map(0, boardBytes(readSize(file)))),
      threads(false), sharedTurnstile(size()) {}

//===----------------------------------------------------------------------===//
// Life and death
//===----------------------------------------------------------------------===//

void Job::join(int rank) {
  if (rank < 0 || rank >= size())
    throw Error(ErrorKind::Usage, "rank ", rank, " is outside a world of ",
                size());
  Seat::Status expected = Seat::Absent;
  if (!seat(rank).status.compare_exchange_strong(expected, Seat::Joining))
    throw Error(ErrorKind::Usage, "rank ", rank, " has joined twice");
  pthread_mutex_lock(&seat(rank).alive);
  seat(rank).status = Seat::Present;
}

void Job::leave(int rank) {
  seat(rank).status = Seat::Left;
  pthread_mutex_unlock(&seat(rank).alive);
  wake();
}

bool Job::hasLeft(int rank) const { return seat(rank).status == Seat::Left; }

void Job::noticeDeaths() {
  for (int rank = 0; !threads && rank < size(); ++rank) {
    if (seat(rank).status != Seat::Present)
      continue;
    int status = pthread_mutex_trylock(&seat(rank).alive);
    if (status == EOWNERDEAD) {
      fail(rank, concat("rank ", rank, " died"));
      pthread_mutex_consistent(&seat(rank).alive);
    }
    if (status == EOWNERDEAD || status == 0)
      pthread_mutex_unlock(&seat(rank).alive);
  }
}

bool Job::isOver() {
  noticeDeaths();
  for (int rank = 0; rank < size(); ++rank)
    if (!hasLeft(rank))
      return hasFailed();
  return true;
}

void Job::fail(int rank, const std::string &message) {
  if (header().failing.exchange(true))
    return;
  header().failedRank = rank;
  message.copy(header().failure, sizeof(header().failure) - 1);
  header().failed = true;
  wake();
}

bool Job::hasFailed() const { return header().failed; }

std::optional<Job::Failure> Job::failure() const {
  if (!hasFailed())
    return std::nullopt;
  return Failure{header().failedRank, header().failure};
}

std::string describeFailure(const Job::Failure &failure) {
  return "the world has failed: " + failure.message;
}

//===----------------------------------------------------------------------===//
// Exchanges
//===----------------------------------------------------------------------===//

void Job::wake() {
  ++header().changes;
  syscall(SYS_futex, &header().changes, FUTEX_WAKE, INT_MAX, nullptr, nullptr,
          0);
}

void Job::awaitRound(int rank, uint64_t round, Seconds timeout,
                     const std::string &what) {
  auto giveUp = [&](const auto &...parts) {
    fail(rank, concat("rank ", rank, parts...));
    throw Error(ErrorKind::Peer, "rank ", rank, parts...);
  };
  Clock::time_point start = Clock::now();
  for (bool first = true;; first = false) {
    // Read first: what a rank did before it left or failed must count.
    uint32_t changes = header().changes;
    bool failed = hasFailed();
    std::vector<int> missing;
    std::vector<int> gone;
    for (int peer = 0; peer < size(); ++peer) {
      bool left = hasLeft(peer);
      if (seat(peer).rounds < round)
        (left ? gone : missing).push_back(peer);
    }
    if (missing.empty() && gone.empty()) {
      if (first && size() > 1)
        wake();
      return;
    }
    if (failed)
      throw Error(ErrorKind::Peer, describeFailure(*failure()));
    if (!gone.empty())
      giveUp(" cannot finish ", what, ": ", nameRanks(gone),
             " left the world without calling it");
    if (Clock::now() - start > timeout)
      giveUp(" timed out after ", timeout.count(), " s in ", what,
             "; missing: ", nameRanks(missing), TimeoutAdvice);
    timespec slice = {.tv_sec = 0, .tv_nsec = 20'000'000};
    syscall(SYS_futex, &header().changes, FUTEX_WAIT, changes, &slice, nullptr,
            0);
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
  std::vector<std::string> values(size());
  uint64_t longest = 0;
  uint64_t offset = 0;
  do {
    uint64_t round = seat(rank).rounds + 1;
    Seat::Chunk &mine = seat(rank).chunks[round % 2];
    mine.valueBytes = value.size();
    if (offset < value.size())
      value.copy(mine.data, ChunkBytes, offset);
    seat(rank).rounds = round;
    awaitRound(rank, round, timeout, what);
    for (int peer = 0; peer < size(); ++peer) {
      const Seat::Chunk &chunk = seat(peer).chunks[round % 2];
      longest = std::max(longest, chunk.valueBytes);
      if (offset < chunk.valueBytes)
        values[peer].append(chunk.data,
                            std::min(ChunkBytes, chunk.valueBytes - offset));
    }
    offset += ChunkBytes;
  } while (offset < longest);
  return values;
}

MemoryRef Job::mapHostArenas(abi::Arena arena, uint64_t bytesEach) {
  uint64_t bytes = bytesEach * size();
  // Every rank sets the same size, so their order does not matter.
  file.resize(boardBytes(size()) + abi::NumArenas * bytes);
  return file.map(boardBytes(size()) + arena * bytes, bytes);
}

void Job::offerArena(int rank, const MemoryRef &arena) {
  std::scoped_lock lock(offersMutex);
  offers[rank] = arena;
}

MemoryRef Job::offeredArena(int rank) {
  std::scoped_lock lock(offersMutex);
  if (MemoryRef arena = offers[rank].lock())
    return arena;
  throw Error(ErrorKind::Peer, "rank ", rank, " has given up its heap");
}

} // namespace symtile
