//===- Board.cpp - What the ranks of a node know --------------------------===//

#include "runtime/world/Board.h"
#include "runtime/Error.h"
#include "runtime/link/Secret.h"

#include <climits>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace symtile {

static constexpr uint64_t BoardMagic = 0x32'656c'6974'6d79'73; // "symtile2"

struct alignas(128) Board::Header {
  uint64_t magic;
  int32_t size;
  char secret[link::KeyBytes];
  /// A futex.
  std::atomic<uint32_t> changes;
  std::atomic<uint32_t> news;
  std::atomic<bool> failing;
  std::atomic<bool> failed;
  int32_t failedRank;
  char failure[8000];
};

uint64_t Board::bytesFor(int size) {
  if (size < 1 || size > static_cast<int>(abi::MaxRanks))
    throw Error(ErrorKind::Usage, "a world has 1 to ", abi::MaxRanks,
                " ranks, not ", size);
  return roundUp(sizeof(Header) + size * (sizeof(Seat) + 2 * sizeof(Chunk)),
                 HugePageBytes);
}

Board::Board(int size) : file("symtile-job") {
  file.resize(bytesFor(size));
  memory = file.map(0, bytesFor(size));
  header().magic = BoardMagic;
  header().size = size;
  link::randomBytes(link::KeyBytes).copy(header().secret, link::KeyBytes);
  pthread_mutexattr_t attributes;
  pthread_mutexattr_init(&attributes);
  pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
  pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
  for (int rank = 0; rank < size; ++rank)
    pthread_mutex_init(&seat(rank).alive, &attributes);
  pthread_mutexattr_destroy(&attributes);
}

Board::Board(Attach, int descriptor) : file(descriptor) {
  struct {
    uint64_t magic;
    int32_t size;
  } start{};
  if (pread(file.descriptor(), &start, sizeof(start), 0) != sizeof(start) ||
      start.magic != BoardMagic)
    throw Error(ErrorKind::Peer,
                "the job was started by another version of symtile");
  memory = file.map(0, bytesFor(start.size));
}

std::shared_ptr<Board> Board::attach(int descriptor) {
  return std::shared_ptr<Board>(new Board(Attach(), descriptor));
}

int Board::size() const { return header().size; }

std::string Board::secret() const { return {header().secret, link::KeyBytes}; }

Board::Seat &Board::seat(int rank) const {
  return reinterpret_cast<Seat *>(&header() + 1)[rank];
}

Board::Chunk &Board::chunk(int rank, uint64_t round) const {
  return reinterpret_cast<Chunk *>(&seat(size()))[2 * rank + round % 2];
}

MemoryRef Board::mapRegion(abi::Arena arena, uint64_t bytes) {
  // Every rank sets the same size, so their order does not matter.
  file.resize(memory->bytes + abi::NumArenas * bytes);
  return file.map(memory->bytes + arena * bytes, bytes);
}

//===----------------------------------------------------------------------===//
// Fates and failure
//===----------------------------------------------------------------------===//

void Board::mark(int rank, uint32_t fate) {
  if (fate & ~seat(rank).fate.fetch_or(fate))
    announce();
}

bool Board::markFirst(int rank, Fate fate) {
  uint32_t none = 0;
  if (!seat(rank).fate.compare_exchange_strong(none, fate))
    return false;
  announce();
  return true;
}

bool Board::isOver() const {
  for (int rank = 0; rank < size(); ++rank)
    if (!has(rank, Gone))
      return hasFailed();
  return true;
}

void Board::fail(int rank, const std::string &message) {
  if (header().failing.exchange(true))
    return;
  header().failedRank = rank;
  message.copy(header().failure, sizeof(header().failure) - 1);
  header().failed = true;
  announce();
}

void Board::lose(int rank, const std::string &message) {
  fail(rank, message);
  mark(rank, Lost);
}

bool Board::hasFailed() const { return header().failed; }

std::optional<Board::Failure> Board::failure() const {
  if (!hasFailed())
    return std::nullopt;
  return Failure{header().failedRank, header().failure};
}

std::optional<int> Board::blamedBy(int rank) const {
  if (uint32_t blames = seat(rank).blames)
    return blames - 1;
  if (seat(rank).shrinks == 0 && hasFailed())
    return header().failedRank;
  return std::nullopt;
}

std::string describeFailure(const Board::Failure &failure,
                            const std::string &operation) {
  std::string text = "the world has failed: " + failure.message;
  return operation.empty() ? text
                           : text + "; this rank had reached " + operation;
}

//===----------------------------------------------------------------------===//
// Waiting
//===----------------------------------------------------------------------===//

uint32_t Board::news() const { return header().news; }

uint32_t Board::changes() const { return header().changes; }

void Board::announce() {
  ++header().news;
  wake();
}

void Board::wake() {
  ++header().changes;
  syscall(SYS_futex, &header().changes, FUTEX_WAKE, INT_MAX, nullptr, nullptr,
          0);
}

void Board::awaitChange(uint32_t seen) const {
  timespec slice = {.tv_sec = 0, .tv_nsec = 20'000'000};
  syscall(SYS_futex, &header().changes, FUTEX_WAIT, seen, &slice, nullptr, 0);
}

} // namespace symtile
