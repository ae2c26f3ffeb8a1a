//===- Rendezvous.cpp - How a job's processes find each other -------------===//
//
// First rank 0 calls the roll: over TCP, or on one machine over a socket that
// has no file. Then the first rank of each node hands its board to the others.
//
//===----------------------------------------------------------------------===//

#include "runtime/world/Rendezvous.h"
#include "runtime/link/Message.h"
#include "runtime/link/Secret.h"
#include "runtime/world/RollCall.h"

#include <cstdio>
#include <fstream>
#include <map>
#include <sys/stat.h>
#include <thread>
#include <unistd.h>

using namespace std::chrono_literals;

namespace symtile {

using link::Address;
using link::deriveKey;
using link::Descriptor;

/// Anyone on the machine can list such names, so they give nothing away.
static Address abstractAddress(const std::string &about) {
  return Address::abstract(
      "symtile-" +
      link::toHex(deriveKey({"address", concat(geteuid()), about})));
}

//===----------------------------------------------------------------------===//
// A node's board
//===----------------------------------------------------------------------===//

/// The longest that a rank sleeps before it looks for the board, or for
/// trouble.
static constexpr Seconds LongestNap = 100ms;

/// Ends a wait for `late` if it is hopeless.
static void checkProspects(const Meeting &meeting, Seconds waited, int rank,
                           const std::vector<int> &late) {
  pollInterrupt();
  if (std::optional<std::string> trouble = meeting.trouble())
    throw Error(ErrorKind::Peer, *trouble);
  if (waited > meeting.timeout)
    throw Error(ErrorKind::Peer, "rank ", rank,
                " timed out in init; missing: ", nameRanks(late),
                TimeoutAdvice);
}

static void handOutBoard(const Meeting &meeting, const Address &address,
                         Board &board, std::vector<int> missing) {
  int rank = missing.front();
  missing.erase(missing.begin());
  if (missing.empty())
    return;
  Descriptor listener = link::listenAt(address);
  // Even a failed board is worth having, since it tells the cause.
  for (Backoff backoff; !missing.empty(); backoff.pause()) {
    checkProspects(meeting, backoff.elapsed(), rank, missing);
    for (size_t served = 0; served < missing.size(); ++served) {
      Descriptor visitor = link::tryAccept(listener);
      if (!visitor)
        break;
      if (link::isSameUser(visitor))
        link::sendDescriptor(visitor, board.descriptor());
    }
    std::erase_if(missing, [&](int peer) {
      return board.seat(peer).status != Board::Seat::Absent ||
             board.has(peer, Board::Lost);
    });
  }
}

static bool answersSoon(const Descriptor &connection) {
  link::Poller poller;
  poller.watch(connection);
  poller.wait(LongestNap);
  return poller.isReady(connection);
}

static std::shared_ptr<Board> fetchBoard(const Meeting &meeting,
                                         const Address &address, int rank,
                                         int first) {
  Clock::time_point start = Clock::now();
  auto check = [&] {
    checkProspects(meeting, Clock::now() - start, rank, {first});
  };
  // Hundreds of ranks that asked eagerly would keep the first from answering.
  auto nap = [&] {
    std::this_thread::sleep_for(
        std::clamp<Seconds>((Clock::now() - start) / 8, 50us, LongestNap));
  };
  for (;; nap()) {
    check();
    Descriptor connection = link::openSocket(address);
    if (connect(connection.get(), address.get(), address.bytes()) != 0)
      continue;
    if (!link::isSameUser(connection))
      throw Error(ErrorKind::Peer, "another user's process poses as rank ",
                  first, " of this job");
    while (!answersSoon(connection))
      check();
    if (Descriptor file = link::receiveDescriptor(connection)) {
      std::shared_ptr<Board> board = Board::attach(file.get());
      board->seat(rank).status = Board::Seat::Invited;
      return board;
    }
  }
}

//===----------------------------------------------------------------------===//
// Meeting
//===----------------------------------------------------------------------===//

namespace {
/// What a rank brings to a meeting.
struct Arrival {
  Introduction self;
  /// Where it will listen, if it may be on one of several nodes.
  std::optional<Address> address = {};
  /// The launcher's.
  std::shared_ptr<Board> board = {};
};
} // namespace

/// Only rank 0 needs a `listener`, at the meeting's address.
static std::shared_ptr<Job>
assemble(const Meeting &meeting, const Descriptor &listener, Arrival arrival) {
  Introduction &self = arrival.self;
  Descriptor own;
  if (arrival.address) {
    own = link::listenAt(arrival.address->withPort(0));
    self.host = arrival.address->host();
    self.port = Address::ofSocket(own.get()).port();
  }
  Roster roster = self.rank == 0 ? callRoll(meeting, listener, self)
                                 : answerRoll(meeting, self);

  int node = roster.ranks[self.rank].node;
  std::vector<int> local = roster.sharing(&Roster::Entry::node, self.rank);
  Address place = abstractAddress(link::pack(roster.secret, node));
  bool isGiven = roster.nodes[node].hasBoard;
  bool isFirst = local.front() == self.rank;
  std::shared_ptr<Board> board =
      isGiven   ? arrival.board
      : isFirst ? std::make_shared<Board>(self.size)
                : fetchBoard(meeting, place, self.rank, local.front());
  auto job = std::make_shared<Job>(board, std::move(roster), self.rank,
                                   std::move(own));
  try {
    if (isFirst && !isGiven)
      handOutBoard(meeting, place, *board, local);
  } catch (const Error &error) {
    job->fail(self.rank, error.what());
    throw;
  }
  return job;
}

static std::string inodeOf(const std::string &path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 ? concat(status.st_ino) : "";
}

static Introduction introduce(const Membership &member) {
  Introduction self = {member.rank, member.size, version()};
  self.node = self.nodeName = member.node;
  if (member.host.empty())
    return self;
  char hostName[256] = {};
  gethostname(hostName, sizeof(hostName) - 1);
  std::ifstream("/proc/sys/kernel/random/boot_id") >> self.machine;
  // Copies of a running virtual machine have the same boot.
  self.machine += hostName;
  // A board is handed over a socket that only these can reach.
  self.node = deriveKey({self.machine, inodeOf("/proc/self/ns/net"),
                         concat(geteuid()), member.node});
  if (member.node.empty())
    self.nodeName = hostName;
  return self;
}

static Address locateRankZero(const Membership &member) {
  Address address = Address::resolve(member.host, member.port);
  // Debian gives a machine's own name a loopback address, but only there.
  if (address.isLoopback() && !link::namesLoopback(member.host))
    return Address::ofInterface(member.interface).withPort(member.port);
  return address;
}

static Descriptor listenAsRankZero(const Address &address) {
  Descriptor listener = link::tryListen(address);
  if (listener)
    return listener;
  int reason = errno;
  if (address.isAbstract() && reason == EADDRINUSE)
    throw Error(ErrorKind::Usage,
                "another process is already rank 0 of this job");
  throw Error(ErrorKind::Usage, "rank 0 cannot listen at ", address.text(),
              ": ", std::generic_category().message(reason),
              "; give an address of rank 0's machine and a free port, as "
              "host:port in SYMTILE_ADDRESS or for the job's id");
}

std::shared_ptr<Job> meet(const Membership &member, Seconds timeout,
                          uint64_t turn) {
  if (member.rank < 0 || member.rank >= member.size ||
      member.size > static_cast<int>(abi::MaxRanks))
    throw Error(ErrorKind::Usage, "rank ", member.rank,
                " does not fit a size of ", member.size, ", at most ",
                abi::MaxRanks);
  if (member.size == 1)
    return std::make_shared<Job>(1, /*threads=*/true);

  std::shared_ptr<Board> launchers =
      member.board < 0 ? nullptr : Board::attach(member.board);
  if (launchers && launchers->size() != member.size)
    launchers = nullptr;
  Arrival arrival = {introduce(member)};
  // On it, the launcher reports ranks that die before they have come.
  if (launchers && turn == 1) {
    arrival.board = launchers;
    arrival.self.board = deriveKey({"board", launchers->secret()});
  }

  bool isLocal = member.host.empty();
  Meeting meeting = {
      .address = isLocal ? abstractAddress(link::pack(member.job, turn))
                         : locateRankZero(member),
      .key = deriveKey({"meeting", member.job, member.secret}),
      .turn = concat(turn),
      .timeout = std::max(timeout, MinSetUpTimeout),
      .trouble = [board = arrival.board]() -> std::optional<std::string> {
        if (board && board->hasFailed())
          return describeFailure(*board->failure());
        return std::nullopt;
      }};
  Descriptor listener;
  if (member.rank == 0)
    listener = listenAsRankZero(meeting.address);
  if (!isLocal)
    arrival.address = member.interface.empty()
                          ? meeting.address.source()
                          : Address::ofInterface(member.interface);
  else if (!member.node.empty())
    arrival.address = Address::loopback();
  if (listener && !isLocal && !meeting.address.isLoopback() &&
      member.secret.empty() && turn == 1)
    std::fputs("symtile: anyone on this network who guesses the job's name can "
               "join it; give every rank the same random SYMTILE_SECRET\n",
               stderr);

  std::shared_ptr<Job> job = assemble(meeting, listener, std::move(arrival));
  job->origin = Job::Origin::at(launchers);
  return job;
}

std::shared_ptr<Job> meet(const Membership &member, Seconds timeout) {
  // Counted, so that a new meeting admits no straggler from the last.
  static std::mutex mutex;
  static std::map<std::string, uint64_t> turns;
  std::unique_lock lock(mutex);
  uint64_t turn = ++turns[member.job];
  lock.unlock();
  return meet(member, timeout, turn);
}

//===----------------------------------------------------------------------===//
// Meeting again, without the ranks that are gone
//===----------------------------------------------------------------------===//

static std::vector<int> survivorsOn(const Board &board) {
  std::vector<int> survivors;
  for (int rank = 0; rank < board.size(); ++rank)
    if (board.has(rank, Board::Regrouping) && !board.has(rank, Board::Lost))
      survivors.push_back(rank);
  return survivors;
}

/// Returns once every rank is regrouping or gone.
static void awaitSurvivors(Job &old, int rank, Seconds timeout) {
  Board &board = *old.board;
  Clock::time_point start = Clock::now();
  for (int peer = 0; peer < old.size();) {
    uint32_t changes = board.changes();
    if (board.has(rank, Board::Lost))
      return;
    if (board.seat(peer).fate) {
      ++peer;
    } else if (Clock::now() - start < timeout) {
      board.awaitChange(changes);
      pollInterrupt();
    } else {
      old.fail(peer, concat("rank ", peer, " did not call shrink within ",
                            timeout.count(), " s"));
      board.markFirst(peer, Board::Lost);
    }
  }
}

static std::shared_ptr<Job> reassemble(Job &old, int oldRank, int rank,
                                       const std::vector<int> &survivors,
                                       const Descriptor &listener,
                                       Seconds timeout) {
  if (old.hasThreads())
    return old.successor(survivors);
  const Roster::Entry &entry = old.roster.ranks[oldRank];
  int first = survivors.front();
  Meeting meeting = {
      .address =
          old.spansNodes()
              ? Address::resolve(old.hostOf(first), old.board->seat(first).port)
              : abstractAddress(link::pack(old.roster.secret, "again", first)),
      .key = deriveKey({"regrouping", old.roster.secret}),
      .turn = deriveKey({nameRanks(survivors)}),
      .timeout = std::max(timeout, MinSetUpTimeout),
      .trouble = [&]() -> std::optional<std::string> {
        if (survivorsOn(*old.board) != survivors)
          return "a rank was lost while the world shrank";
        return std::nullopt;
      }};
  Arrival arrival = {{.rank = rank,
                      .size = static_cast<int>(survivors.size()),
                      .version = version(),
                      .node = concat(entry.node),
                      .machine = concat(entry.machine),
                      .nodeName = old.roster.nodes[entry.node].name}};
  if (old.spansNodes())
    arrival.address = Address::resolve(entry.host, 0);
  std::shared_ptr<Job> job = assemble(meeting, listener, std::move(arrival));
  job->origin = old.origin.keeping(survivors);
  return job;
}

/// A meeting may break up just before the news of why arrives.
static bool survivorsChange(const Board &board,
                            const std::vector<int> &survivors) {
  for (Backoff backoff; backoff.elapsed() < 2s; backoff.pause())
    if (survivorsOn(board) != survivors)
      return true;
  return false;
}

/// So that it spares this rank, and waits for none that is lost.
static void tellLauncher(const Job &job, int rank) {
  const Job::Origin &origin = job.origin;
  if (!origin.board)
    return;
  Board::Seat &seat = origin.board->seat(origin.seats[rank]);
  seat.blames = 0;
  ++seat.shrinks;
  for (int peer = 0; peer < job.size(); ++peer)
    if (job.board->has(peer, Board::Lost))
      origin.board->mark(origin.seats[peer], Board::Lost);
}

Regrouped regroup(Job &old, int rank, Seconds timeout, int atLeast) {
  Board &board = *old.board;
  // Any rank may turn out to be the first.
  Descriptor listener;
  if (old.spansNodes()) {
    listener = link::listenAt(Address::resolve(old.hostOf(rank), 0));
    board.seat(rank).port = Address::ofSocket(listener.get()).port();
  } else if (!old.hasThreads()) {
    listener = link::listenAt(
        abstractAddress(link::pack(old.roster.secret, "again", rank)));
  }
  if (!board.has(rank, Board::Lost))
    tellLauncher(old, rank);
  old.mark(rank, Board::Regrouping);

  for (std::vector<int> survivors;;) {
    try {
      awaitSurvivors(old, rank, timeout);
      survivors = survivorsOn(board);
      auto place = std::ranges::find(survivors, rank);
      if (place == survivors.end() || std::ssize(survivors) < atLeast)
        break;
      int newRank = static_cast<int>(place - survivors.begin());
      Regrouped next = {
          reassemble(old, rank, newRank, survivors, listener, timeout),
          newRank};
      tellLauncher(old, rank);
      return next;
    } catch (const Error &error) {
      if (error.kind == ErrorKind::Peer && survivorsChange(board, survivors))
        continue;
      board.lose(rank, concat("rank ", rank,
                              " could not shrink the world: ", error.what()));
      throw;
    } catch (...) {
      board.lose(rank, concat("rank ", rank, " was interrupted in shrink"));
      throw;
    }
  }
  std::string why =
      board.has(rank, Board::Lost)
          ? concat("the others have given rank ", rank, " up for lost")
          : concat("fewer than ", atLeast, " ranks are left");
  board.lose(rank, why);
  throw Error(ErrorKind::Peer, "cannot shrink the world: ", why);
}

} // namespace symtile
