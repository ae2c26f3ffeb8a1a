//===- Mesh.h - The links between a world's nodes ---------------*- C++ -*-===//
//
// Rank r dials ranks r + 1, r + 2, r + 4 and so on, so that it has at most 20
// links in a world of 1,024, and no rank is special. The links carry:
//
// - A beat. A link that falls silent, or ends before its rank has left, loses
//   that rank.
// - Whatever is new on the board, so that all nodes' boards come to agree. When
//   its successors go, a rank dials the next, which keeps the rest connected.
// - Gathers. Each value travels down a binomial tree from its rank, whether or
//   not those on the way have begun that gather, so all know who is missing.
//
//===----------------------------------------------------------------------===//

#ifndef SYMTILE_RUNTIME_WORLD_MESH_H
#define SYMTILE_RUNTIME_WORLD_MESH_H

#include "runtime/link/Gate.h"
#include "runtime/world/Board.h"
#include "runtime/world/Patience.h"
#include "runtime/world/Roster.h"

#include <condition_variable>
#include <map>
#include <mutex>
#include <thread>

namespace symtile {

class Mesh {
public:
  Mesh(Board &board, const Roster &roster, int rank, link::Descriptor listener);
  Mesh(const Mesh &) = delete;
  Mesh &operator=(const Mesh &) = delete;
  ~Mesh() { stop(); }

  /// Waits until the board's news and all that is queued have reached the other
  /// machines, for as long as that makes progress.
  void deliver();
  /// Delivers, then closes every socket.
  void stop();

  void setPatience(Seconds seconds) { patience = seconds; }
  /// Passes the board's news on now, and not at the next tick.
  void nudge();

  /// Wakes the board once every rank's value for the round is here.
  void contribute(uint64_t round, std::string value);
  std::vector<int> missing(uint64_t round);
  std::vector<std::string> take(uint64_t round);

private:
  struct Value {
    uint64_t round;
    int origin;
    std::string bytes;
  };

  struct Link {
    link::Channel channel;
    /// Negative until a rank that dialled has said which it is.
    int peer = -1;
    bool dialled = false;
    bool up = false;
    Seconds silence{0};
    Seconds sinceBeat{0};
    Seconds sinceLost{0};
    /// This rank's as the peer knows it, and the peer's. Beats tell them.
    Seconds toldPatience{0};
    Seconds peerPatience{0};
    /// Values that wait for the link to come up.
    std::vector<std::string> held = {};
  };

  void run();
  void exchange(Seconds wait);
  void drain();

  link::Channel call(int peer);
  void dial(int peer);
  void raise(Link &link);
  void handle(Link &link, const std::string &message);
  void forward(Value value);
  void publish();

  std::string collectNews(bool onlyUntold);
  void learn(std::string_view news);

  bool isFinger(int peer) const;
  void beat(Link &link, Seconds lap);
  bool shouldDrop(Link &link, Seconds lap);
  void lose(int peer, const std::string &how, const char *orElse);
  void keepSuccessor();

  Board &board;
  const Roster &roster;
  const int rank;
  const int size = roster.size();
  const std::string key;
  std::atomic<Seconds> patience = MinSetUpTimeout / 2;
  std::atomic<bool> stopping = false;
  link::Descriptor doorbell;

  std::mutex mutex;
  std::condition_variable delivered;
  std::atomic<bool> delivering = false;
  bool running = true;
  std::vector<Value> outbox;
  std::map<uint64_t, std::map<int, std::string>> inbox;

  // Only the thread uses these.
  link::Descriptor listener;
  link::Gate gate{listener, key};
  std::list<Link> links;
  std::vector<Value> arrivals;
  /// Ranks that cannot be dialled any more.
  std::vector<bool> closed = std::vector<bool>(size);
  std::vector<uint32_t> toldFates = std::vector<uint32_t>(size);
  bool toldFailure = false;
  uint32_t seenNews = 0;
  Clock::time_point lastHangUp;

  std::thread thread;
};

} // namespace symtile

#endif // SYMTILE_RUNTIME_WORLD_MESH_H
