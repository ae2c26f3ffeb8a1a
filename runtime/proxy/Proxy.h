//===- Proxy.h - The consumer of the command ring ---------------*- C++ -*-===//

#ifndef SYMTILE_RUNTIME_PROXY_PROXY_H
#define SYMTILE_RUNTIME_PROXY_PROXY_H

#include "runtime/proxy/Transport.h"

#include <atomic>
#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <thread>

namespace symtile {

/// A thread that carries out a ring's commands in ticket order, from
/// `ring.completed` on. If that fails, it calls `onFailure` and stops.
class Proxy {
public:
  Proxy(abi::Ring &ring, std::unique_ptr<Transport> transport,
        std::function<void(const std::string &)> onFailure);
  Proxy(const Proxy &) = delete;
  Proxy &operator=(const Proxy &) = delete;
  ~Proxy();

private:
  /// A command whose slots have not been given back.
  struct Taken {
    uint64_t ticket;
    uint64_t end;
    bool hasResults;
  };

  void run();
  bool takeCommands();
  bool retireCommands();
  void execute(const abi::Command &command, uint64_t ticket);
  void transfer(const abi::Command &command, Remote remote, uint64_t at,
                uint64_t bytes);
  uint8_t *staged(uint64_t at) const;

  abi::Ring &ring;
  std::unique_ptr<Transport> transport;
  uint64_t next;
  std::deque<Taken> taken;
  std::atomic<bool> stopping = false;
  std::thread thread;
};

} // namespace symtile

#endif // SYMTILE_RUNTIME_PROXY_PROXY_H
