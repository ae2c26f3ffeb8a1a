//===- Mesh.cpp - The links between a world's nodes -----------------------===//

#include "runtime/world/Mesh.h"
#include "runtime/link/Message.h"

#include <bit>
#include <sys/eventfd.h>

using namespace std::chrono_literals;

namespace symtile {

using link::Channel;
using link::pack;
using link::Reader;

namespace {
enum Kind { Hello, Beat, News, Gathered, NumKinds };
} // namespace

static constexpr Seconds Tick = 25ms;
static constexpr int BeatsPerPatience = 10;
/// Ranks often go together, and news of that saves dialling each in turn.
static constexpr Seconds RedialDelay = 100ms;
/// After a failure, a successor that has not answered by then may never, so the
/// next is tried.
static constexpr Seconds SlowAnswer = 250ms;
static constexpr int MaxUnanswered = 16;
static constexpr Seconds FarewellPatience = 1s;

Mesh::Mesh(Board &board, const Roster &roster, int rank,
           link::Descriptor listener)
    : board(board), roster(roster), rank(rank),
      key(link::deriveKey({"mesh", roster.secret})),
      doorbell(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)),
      listener(std::move(listener)) {
  if (!doorbell)
    throw systemError("create an event");
  for (int step = 1; step < size; step *= 2)
    dial((rank + step) % size);
  thread = std::thread([this] {
    try {
      run();
    } catch (const std::exception &error) {
      this->board.fail(this->rank, concat("rank ", this->rank,
                                          " lost its links: ", error.what()));
    }
    links.clear();
    this->listener = link::Descriptor();
    std::scoped_lock lock(mutex);
    running = false;
    delivered.notify_all();
  });
}

void Mesh::deliver() {
  std::unique_lock lock(mutex);
  delivering = true;
  nudge();
  delivered.wait(lock, [&] { return !delivering || !running; });
}

void Mesh::stop() {
  if (stopping.exchange(true))
    return;
  nudge();
  thread.join();
}

void Mesh::nudge() { eventfd_write(doorbell.get(), 1); }

void Mesh::run() {
  WakingClock clock;
  while (!stopping) {
    exchange(Tick);
    // The others have gone on without this rank, and its view would mislead.
    if (board.has(rank, Board::Lost))
      return;
    if (delivering) {
      drain();
      std::scoped_lock lock(mutex);
      delivering = false;
      delivered.notify_all();
    }
    Seconds lap = clock.lap();
    for (Link &link : links)
      beat(link, lap);
    links.remove_if([&](Link &link) { return shouldDrop(link, lap); });
    keepSuccessor();
  }
  drain();
}

/// Closing a socket that has unread input discards its undelivered output.
void Mesh::drain() {
  WakingClock clock;
  uint64_t before = 0;
  for (Seconds stalled{0}; stalled < FarewellPatience;) {
    exchange(1ms);
    uint64_t remaining = 0;
    for (Link &link : links)
      if (link.peer >= 0 && !board.has(link.peer, Board::Lost) &&
          link.channel.end() == Channel::End::None)
        remaining += link.channel.undelivered() + !link.up;
    if (remaining == 0 || board.has(rank, Board::Lost))
      return;
    stalled += clock.lap();
    if (std::exchange(before, remaining) > remaining)
      stalled = 0s;
  }
}

void Mesh::exchange(Seconds wait) {
  link::Poller poller;
  poller.watch(doorbell);
  gate.watch(poller);
  for (const Link &link : links)
    link.channel.watch(poller);
  poller.wait(board.news() == seenNews ? wait : 0s);

  if (eventfd_t rings = 0; poller.isReady(doorbell))
    eventfd_read(doorbell.get(), &rings);
  for (Channel &channel : gate.admit(poller))
    links.push_back({std::move(channel)});
  for (Link &link : links) {
    if (link.channel.isReady(poller) && link.channel.read())
      link.silence = 0s;
    while (std::optional<std::string> message = link.channel.receive())
      handle(link, *message);
  }

  std::vector<Value> own;
  {
    std::scoped_lock lock(mutex);
    own.swap(outbox);
  }
  for (Value &value : own)
    forward(std::move(value));
  std::string news;
  if (uint32_t now = board.news(); std::exchange(seenNews, now) != now)
    news = collectNews(/*onlyUntold=*/true);
  for (Link &link : links) {
    if (link.up && !news.empty())
      link.channel.send(pack(News, news));
    link.channel.flush();
  }
  // Last, since a rank may exit as soon as it has its result.
  publish();
}

//===----------------------------------------------------------------------===//
// Making links
//===----------------------------------------------------------------------===//

Channel Mesh::call(int peer) {
  const Roster::Entry &entry = roster.ranks[peer];
  Channel channel =
      Channel::dial(link::Address::resolve(entry.host, entry.port), key);
  channel.send(pack(Hello, rank));
  return channel;
}

void Mesh::dial(int peer) {
  links.push_back({.channel = call(peer), .peer = peer, .dialled = true});
}

void Mesh::raise(Link &link) {
  link.up = true;
  link.channel.send(pack(News, collectNews(/*onlyUntold=*/false)));
  for (const std::string &message : std::exchange(link.held, {}))
    link.channel.send(message);
}

void Mesh::handle(Link &link, const std::string &message) {
  Reader fields(message);
  int kind = fields.numberBelow(NumKinds);
  Reader::require((kind == Hello) == (link.peer < 0));
  if (kind == Hello)
    link.peer = fields.numberBelow(size);
  if (!link.up)
    raise(link);
  if (kind == Gathered)
    forward({fields.number(), fields.numberBelow(size), fields.text()});
  // A lost rank's values count, but its view of the others would mislead.
  if (board.has(link.peer, Board::Lost))
    return;
  if (kind == Beat)
    link.peerPatience = std::chrono::milliseconds(fields.number());
  if (kind == News)
    learn(fields.text());
}

bool Mesh::isFinger(int peer) const {
  return std::has_single_bit(unsigned(peer - rank + size) % size);
}

void Mesh::keepSuccessor() {
  bool hasLeft = board.has(rank, Board::Left);
  if (Clock::now() - lastHangUp < RedialDelay || (hasLeft && board.isOver()))
    return;
  for (int step = 1, unanswered = 0; step < size; ++step) {
    int peer = (rank + step) % size;
    if (closed[peer] || board.has(peer, Board::Lost | Board::Vanished))
      continue;
    auto found = std::ranges::find(links, peer, &Link::peer);
    if (found != links.end()) {
      if (found->up || !board.hasFailed() || found->silence < SlowAnswer ||
          ++unanswered == MaxUnanswered)
        return;
      continue;
    }
    // Ranks that linger stay in a chain, or all would dial the last to work.
    if (hasLeft || !board.has(peer, Board::Left))
      return dial(peer);
  }
}

//===----------------------------------------------------------------------===//
// Losing links
//===----------------------------------------------------------------------===//

void Mesh::beat(Link &link, Seconds lap) {
  if (!link.up)
    return;
  Seconds mine = patience;
  link.sinceBeat += lap;
  // Until now the peer was right to beat more slowly.
  if (std::exchange(link.toldPatience, mine) != mine)
    link.silence = 0s;
  else if (link.sinceBeat <
               std::max(link.peerPatience / BeatsPerPatience, Tick) ||
           link.channel.unwritten())
    return;
  link.sinceBeat = 0s;
  link.channel.send(
      pack(Beat, uint64_t(std::min(mine.count(), 3600.0) * 1000)));
}

void Mesh::lose(int peer, const std::string &how, const char *orElse) {
  if (board.has(peer, Board::Gone))
    return;
  if (roster.shareNode(rank, peer))
    return board.lose(peer, concat("rank ", peer, how));
  board.lose(peer, concat("rank ", peer, how, orElse, " (from rank ", rank,
                          " to node '",
                          roster.nodes[roster.ranks[peer].node].name, "')"));
}

bool Mesh::shouldDrop(Link &link, Seconds lap) {
  link.silence += lap;
  Channel::End end = link.channel.end();
  if (link.peer < 0)
    return end != Channel::End::None || link.silence > patience.load();

  if (end == Channel::End::Broken && !link.up) {
    // A flood at its gate, or a network that is not there yet.
    if (Clock::now() - lastHangUp > RedialDelay) {
      link.channel = call(link.peer);
      lastHangUp = Clock::now();
    }
  } else if (end != Channel::End::None) {
    // A finger is dialled before any rank can have left without a word.
    if (link.up || isFinger(link.peer))
      lose(link.peer, " died", ", or the link to it broke");
    else
      board.markFirst(link.peer, Board::Vanished);
    closed[link.peer] = true;
    if (link.up)
      lastHangUp = Clock::now();
    return true;
  }

  // The board knows better about a rank of this node that has joined.
  bool isWatched = roster.shareNode(rank, link.peer) &&
                   board.seat(link.peer).status == Board::Seat::Present &&
                   !board.has(link.peer, Board::Gone);
  if (Seconds limit = link.up ? link.toldPatience : patience.load();
      link.silence > limit && !isWatched) {
    lose(link.peer,
         concat(" has been silent for ", limit.count(), " s: it is stopped"),
         ", or the link to it is dead");
  } else if (!board.has(link.peer, Board::Lost) ||
             (link.sinceLost += lap) < OvertakenFor) {
    return false;
  }
  // If it ever runs again, it should learn that it was given up.
  if (link.up) {
    link.channel.send(pack(News, collectNews(/*onlyUntold=*/false)));
    link.channel.flush();
  }
  closed[link.peer] = true;
  return true;
}

//===----------------------------------------------------------------------===//
// The board's news
//===----------------------------------------------------------------------===//

std::string Mesh::collectNews(bool onlyUntold) {
  // A failure comes before the fates that it causes, so it is read after them.
  link::Writer fates;
  for (int peer = 0; peer < size; ++peer) {
    const Board::Seat &seat = board.seat(peer);
    uint32_t fate = seat.fate;
    if (fate != (onlyUntold ? std::exchange(toldFates[peer], fate) : 0))
      fates << peer << fate << seat.rounds.load() << seat.port.load();
  }
  std::optional<Board::Failure> failure = board.failure();
  if (failure && !(onlyUntold && std::exchange(toldFailure, true)))
    return pack(true, failure->rank, failure->message) + fates.bytes;
  return fates.bytes.empty() ? "" : pack(false) + fates.bytes;
}

void Mesh::learn(std::string_view news) {
  Reader fields(news);
  if (!fields.isEmpty() && fields.number()) {
    int failedRank = fields.numberBelow(size);
    board.fail(failedRank, fields.text());
  }
  while (!fields.isEmpty()) {
    int peer = fields.numberBelow(size);
    uint32_t fate = fields.number();
    uint64_t rounds = fields.number();
    uint16_t port = fields.number();
    if (fate & Board::Left)
      board.seat(peer).rounds = rounds;
    if (fate & Board::Regrouping)
      board.seat(peer).port = port;
    board.mark(peer, fate);
  }
}

//===----------------------------------------------------------------------===//
// Gathers
//===----------------------------------------------------------------------===//

void Mesh::forward(Value value) {
  std::string message = pack(Gathered, value.round, value.origin, value.bytes);
  int depth = (rank - value.origin + size) % size;
  for (Link &link : links) {
    int step = (link.peer - rank + size) % size;
    if (!link.dialled || !isFinger(link.peer) || step <= depth ||
        depth + step >= size)
      continue;
    if (link.up)
      link.channel.send(message);
    else
      link.held.push_back(message);
  }
  arrivals.push_back(std::move(value));
}

void Mesh::publish() {
  bool complete = false;
  {
    std::scoped_lock lock(mutex);
    for (Value &value : std::exchange(arrivals, {})) {
      std::map<int, std::string> &values = inbox[value.round];
      values[value.origin] = std::move(value.bytes);
      complete |= std::ssize(values) == size;
    }
  }
  if (complete)
    board.wake();
}

void Mesh::contribute(uint64_t round, std::string value) {
  {
    std::scoped_lock lock(mutex);
    outbox.push_back({round, rank, std::move(value)});
  }
  nudge();
}

std::vector<int> Mesh::missing(uint64_t round) {
  std::scoped_lock lock(mutex);
  const std::map<int, std::string> &values = inbox[round];
  std::vector<int> ranks;
  for (int peer = 0; peer < size; ++peer)
    if (!values.contains(peer))
      ranks.push_back(peer);
  return ranks;
}

std::vector<std::string> Mesh::take(uint64_t round) {
  std::scoped_lock lock(mutex);
  std::vector<std::string> values;
  for (auto &[origin, bytes] : inbox[round])
    values.push_back(std::move(bytes));
  inbox.erase(round);
  return values;
}

} // namespace symtile
